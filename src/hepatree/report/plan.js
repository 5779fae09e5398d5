// The figures of a resection, looked up in the tables of planning/tables.py and added as planning/resection.py does.
function resect(tables, keys) {
  const takenBy = chosen => {
    const cells = new Uint8Array(tables.volumes.length);
    for (const key of chosen) for (const cell of tables.takenBy[key]) cells[cell] = 1;
    return cells;
  };
  const sum = (values, counts) => values.reduce((total, value, n) => counts(n) ? total + value : total, 0);
  const removed = takenBy(keys), whole = sum(tables.withoutLesions, () => true), divided = new Set();

  const cutOff = (tree, tied) => {
    if (!tree) return null;
    const isLost = [];
    tree.parents.forEach((parent, n) => {
      isLost[n] = isLost[parent] || tied.has(n) || tree.surroundings[n].every(cell => removed[cell]);
      if (isLost[n] && !isLost[parent] && tree.veins[n]) divided.add(tree.veins[n]);
    });
    return sum(tree.volumes, n => isLost[tree.stretches[n]] && !removed[tree.cells[n]]);
  };
  const { portal } = tables, otherwise = takenBy(keys.filter(key => key.includes(":")));
  return {
    removed,
    whole,
    remnant: sum(tables.withoutLesions, cell => !removed[cell]),
    removedVolume: sum(tables.volumes, cell => removed[cell]),
    byTerritories: portal && sum(portal.volumes,
      n => !otherwise[portal.cells[n]] && !keys.includes(tables.segmentOfStretch[portal.stretches[n]])),
    ischaemic: cutOff(portal, new Set(keys.flatMap(key => tables.stretchesOf[key] ?? []))),
    congested: cutOff(tables.hepatic, new Set()),
    divided: [...divided],
    lesions: tables.lesions.map(({ cells, gaps }, n) => ({
      status: cells.every(cell => removed[cell]) ? "removed" : cells.some(cell => removed[cell]) ? "cut through" : "left",
      margin: Math.max(Math.min(...gaps.filter((_, cell) => !removed[cell])), tables.margin * keys.includes(`tumour:${n + 1}`)),
    })),
  };
}
