// The scan's page. What is removed and what is hidden stand in the address, and everything is drawn from that.
const REMOVED = [200, 45, 30], KEPT = [150, 215, 160];

async function start(data) {
  const stack = await loadStack(data.slices), tables = data.plan && await unpacked(data.plan);
  const { things, regions, groups } = data, regionOfCell = tables?.regionOfCell ?? [null, ""];
  const all = selector => [...document.querySelectorAll(selector)];
  let keys = [], hidden = [];

  const viewer = sliceViewer({
    describe: index => [things[stack.layers.things[index]], regions[regionOfCell[stack.layers.cells[index]]]]
      .filter(Boolean).map(each => each.title),
    onMove: place => model?.moveCrosshair(place),
  });
  const model = modelView(await unpacked(data.surfaces), stack, (place, branch) => {
    viewer.goTo(place);
    // A click on another branch replaces the one before, unless that was kept.
    const key = `branch:${branch}`, others = keys.filter(each => each !== clicked && each !== key);
    if (branch) choose(keys.includes(key) ? others : [...others, clicked = key]);
  });
  let clicked = null;

  function choose(chosen, toHide = hidden) {
    const wanted = new URLSearchParams({ remove: [...new Set(chosen)].join(" "), hide: toHide.join(" ") });
    history.replaceState(null, "", `#${wanted}`);
    refresh();
  }

  function refresh() {
    const wanted = new URLSearchParams(location.hash.slice(1)), listed = name => (wanted.get(name) ?? "").split(" ");
    keys = listed("remove").filter(key => tables && Object.hasOwn(tables.takenBy, key));
    hidden = listed("hide").filter(Boolean);
    for (const box of all("[data-show]")) box.checked = !hidden.includes(box.dataset.show);
    const outcome = keys.length ? resect(tables, keys) : null;
    if (tables) writePlan(outcome);
    draw(outcome?.removed ?? []);
  }

  function draw(removed) {
    const isShown = each => each && !hidden.includes(each.group), [envelope] = Object.keys(groups);
    const regionsShown = regionOfCell.map(name => isShown(regions[name]) ? regions[name] : null);
    const plain = hidden.includes(envelope) ? null : groups[envelope].colour, withNames = !hidden.includes("names");
    viewer.show([
      ["cells", regionOfCell.map((name, cell) => {
        const colour = regionsShown[cell]?.colour ?? plain, tag = withNames && regionsShown[cell] && name;
        return name === null || !colour ? null : { key: regionsShown[cell] ? name : "", colour, fill: 0, edge: 0.8, tag };
      })],
      ["cells", Array.from(removed, is => is ? { key: 1, colour: [255, 160, 140], fill: 0, edge: 1, hatch: 0.7 } : null)],
      ["things", things.map((each, number) => !isShown(each) ? null
        : { key: each.open ? number : each.group, colour: each.colour, fill: each.open ? 0.1 : 0.2, edge: 0.95 })],
    ]);
    const coloursOf = number => {
      if (number) return isShown(things[number]) && things[number].colour;
      const colourOf = (region, cell) => keys.length ? (removed[cell] ? REMOVED : KEPT) : region?.colour ?? plain ?? KEPT;
      return (plain || regionsShown.some(Boolean)) && regionsShown.map(colourOf);
    };
    const named = [...things, ...Object.entries(regions).map(([tag, region]) => ({ ...region, tag }))];
    model?.show(coloursOf, removed, named.filter(each => withNames && each?.at && isShown(each)));
  }

  function writePlan(outcome) {
    const write = (id, text) => byId(id).textContent = text, ml = value => value === null ? "unknown" : `${value.toFixed(0)} ml`;
    const share = value => value === null ? "unknown" : `${(100 * value / outcome.whole).toFixed(1)}%`;
    const segments = keys.filter(key => !key.includes(":")).sort(), others = keys.filter(key => key.includes(":"));
    const operation = [...tables.operations, ...tables.sufficient.map(each => [each.name, each.keys])]
      .find(([, own]) => String(own) === String(segments))?.[0];
    byId("operation").value = tables.operations.some(([name]) => name === operation) ? operation : "";
    for (const box of all("[data-remove]")) box.checked = keys.includes(box.dataset.remove);
    byId("branches").replaceChildren(...others.filter(key => key.startsWith("branch")).map(key => Object.assign(
      document.createElement("button"),
      { textContent: `Branch ${key.split(":")[1]} ×`, onclick: () => choose(keys.filter(each => each !== key)) },
    )));
    byId("keep-branch").hidden = !keys.includes(clicked);
    const leavesLiver = outcome?.remnant > 0;
    byId("outcome").hidden = !leavesLiver;
    write("no-plan", leavesLiver ? "" : outcome ? "This leaves no liver." : "No resection is chosen.");
    all("[data-fate]").forEach((cell, n) => {
      const { status, margin } = leavesLiver ? outcome.lesions[n] : {};
      cell.textContent = status === "removed" ? `removed, ${margin.toFixed(1)} mm` : status ?? "";
    });
    if (!leavesLiver) return;
    write("remnant-share", share(outcome.remnant));
    write("remnant-ml", ml(outcome.remnant));
    write("territories", outcome.byTerritories === null ? "unknown" : `${ml(outcome.byTerritories)}, ${share(outcome.byTerritories)}`);
    write("removed-ml", ml(outcome.removedVolume));
    write("ischaemic", ml(outcome.ischaemic));
    write("congested", ml(outcome.congested));
    write("divided", outcome.divided.map(name => things.find(each => each?.name === name).title).join(", ") || "None of those found");
    const withStatus = status => outcome.lesions.filter(each => each.status === status);
    const counts = ["removed", "cut through", "left"].filter(status => withStatus(status).length);
    write("fates", counts.map(status => `${withStatus(status).length} ${status}`).join(", ") || "None in this result");
    const margins = withStatus("removed").map(each => each.margin);
    write("margin", withStatus("cut through").length ? "0 mm" : margins.length ? `${Math.min(...margins).toFixed(1)} mm` : "–");
    byId("disagreement").hidden = !(Math.abs((outcome.byTerritories ?? outcome.remnant) - outcome.remnant) / outcome.whole > tables.disagreement[0]);
    const what = [operation ?? segments.join(","), ...others].filter(Boolean).join("+");
    write("command", `hepatree plan . --remove ${what}${what.includes("tumour") ? ` --margin ${tables.margin}` : ""}`);
  }

  const toggled = (list, item, wanted) => [...list.filter(each => each !== item), ...(wanted ? [item] : [])];
  document.addEventListener("change", ({ target: { id, value, checked, dataset } }) => {
    if (dataset.show) choose(keys, toggled(hidden, dataset.show, !checked));
    if (dataset.remove) choose(toggled(keys, dataset.remove, checked));
    if (id === "operation") choose([...tables.operations.find(([name]) => name === value)?.[1] ?? [], ...keys.filter(key => key.includes(":"))]);
  });
  document.addEventListener("click", ({ target: { id, dataset } }) => {
    if (dataset.choose !== undefined) choose(dataset.choose.split(" "));
    if (id === "keep-branch") { clicked = null; refresh(); }
    const place = dataset.at ? JSON.parse(dataset.at) : dataset.thing && things.find(each => each?.name === dataset.thing).at;
    if (place) { viewer.goTo(place); byId("axial").scrollIntoView({ block: "nearest" }); }
  });
  // A browser may put old values back into the controls after it has shown the page again.
  for (const kind of ["hashchange", "pageshow"]) addEventListener(kind, () => setTimeout(refresh));
  viewer.open(stack);
  viewer.goTo(data.start);
  refresh();
}
