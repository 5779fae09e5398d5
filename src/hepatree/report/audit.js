// The audit's page: a list of findings, and the slices of the chosen one.
const CHANGED = [255, 221, 51], ROWS_AT_A_TIME = 100;

async function start({ key, heading, findings, audited, classes, file }) {
  // Each verdict has its own entry, so that two tabs do not overwrite each other's.
  const stored = finding => `hepatree-audit-${key}-${finding.id}`;
  const verdictOf = finding => localStorage.getItem(stored(finding)) ?? "";
  let current = null, listed = [], rows = ROWS_AT_A_TIME, stack = null, loaded = { name: null };

  const classAt = index => {
    const change = stack.layers.changes[index] - 1;
    return Math.floor(change / 3) === current.place ? [stack.layers.given[index], change % 3] : [stack.layers.given[index]];
  };
  const viewer = sliceViewer({
    describe: index => [classAt(index).map(each => classes[each]?.title ?? "No vessel").join(" → ")],
  });

  async function slicesOf(name) {
    let script = [...document.querySelectorAll("[data-slices-of]")].find(each => each.dataset.slicesOf === name);
    if (!script) {
      script = Object.assign(document.createElement("script"), { src: `${encodeURIComponent(name)}/${file}` });
      await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror })));
      script.remove();
    }
    return loadStack(script.slices);
  }

  function drawLabels() {
    if (!stack) return;
    const { given, changes } = stack.layers, shown = stack.layers.shown ??= new Uint16Array(given.length);
    const first = 1 + 3 * current.place, isBefore = byId("before").checked, changed = [];
    shown.set(given);
    if (!isBefore)
      for (let n = 0; n < shown.length; n++) if (changes[n] >= first && changes[n] < first + 3) shown[n] = changes[n] - first;
    for (let label = first; label < first + 3; label++) changed[label] = { key: 1, colour: CHANGED, fill: 0, edge: 1 };
    const trees = classes.map(each => each && { key: each.name, colour: each.colour, fill: 0.35, edge: 0.9 });
    viewer.show([["shown", trees], ["changes", changed]]);
  }

  async function show(finding) {
    current = finding;
    history.replaceState(null, "", `#${finding.id}`);
    const { kind, position_mm: place, size_ml: size, confidence, slice, note, id } = finding;
    byId("kind").textContent = `${kind[0].toUpperCase()}${kind.slice(1)} in ${finding.case}`;
    byId("facts").textContent = place.length
      ? `${size.toFixed(2)} ml, confidence ${Math.round(100 * confidence)}%, slice ${slice}, at ${place.join(", ")} mm. ${id}` : id;
    byId("note").textContent = note;
    drawList();
    if (loaded.name !== finding.case)
      loaded = { name: finding.case, stack: audited.includes(finding.case) ? slicesOf(finding.case).catch(() => null) : null };
    const next = await loaded.stack;
    if (finding !== current) return;
    if (next && next !== stack) viewer.open(next);
    stack = next;
    for (const figure of document.querySelectorAll("figure, #readout")) figure.style.visibility = stack ? "" : "hidden";
    byId("trouble").hidden = stack || !audited.includes(finding.case);
    byId("trouble").textContent = `The slices of this case are in ${finding.case}/${file}. Keep this page in the audit's folder.`;
    if (!stack) return viewer.open(null);
    drawLabels();
    viewer.goTo(place, size > 10 ? 1 : 2);
  }

  function drawList() {
    const cell = (text, className = "") => Object.assign(document.createElement("td"), { textContent: text, className });
    rows = Math.max(rows, listed.indexOf(current) + 1);
    byId("findings").replaceChildren(...listed.slice(0, rows).map(finding => {
      const row = Object.assign(document.createElement("tr"), { ariaCurrent: finding === current, onclick: () => show(finding) });
      row.append(cell(""), cell(finding.case), cell(finding.size_ml.toFixed(2), "number"), cell(verdictOf(finding)));
      row.firstChild.append(Object.assign(document.createElement("button"), { className: "link", textContent: finding.kind }));
      return row;
    }));
    const row = document.querySelector("tr[aria-current=true]"), list = byId("list");
    if (row) list.scrollTop = clamp(list.scrollTop, row.offsetTop + 2 * row.offsetHeight - list.clientHeight, row.offsetTop - row.offsetHeight);
    byId("more").hidden = listed.length <= rows;
    const decided = Object.keys(localStorage).filter(each => each.startsWith(`hepatree-audit-${key}`)).length;
    byId("count").textContent = listed.length ? `${listed.length} of ${findings.length} findings. ${decided} have a verdict.`
      : findings.length ? "No finding matches the filter." : "The audit found nothing to repair.";
    for (const [id, verdict] of [["accept", "accepted"], ["reject", "rejected"]]) byId(id).ariaPressed = current && verdictOf(current) === verdict;
  }

  function filter() {
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = each => words.every(word => `${each.case} ${each.kind} ${each.id} ${verdictOf(each) || "undecided"}`.toLowerCase().includes(word));
    [listed, rows] = [findings.filter(matches), ROWS_AT_A_TIME];
    drawList();
  }
  const step = by => {
    const next = listed[clamp(listed.indexOf(current) + by, 0, listed.length - 1)];
    if (next) show(next);
  };
  const decide = verdict => {
    if (!current) return;
    localStorage.setItem(stored(current), verdict);
    step(1);
    drawList();
  };
  const download = () => {
    const lines = findings.map(each => `${each.id},${verdictOf(each) === "rejected" ? "x" : ""},${each.row}`);
    const href = URL.createObjectURL(new Blob(["\ufeff", heading, ...lines], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "findings.csv" }).click();
  };
  const clicks = {
    accept: () => decide("accepted"), reject: () => decide("rejected"), previous: () => step(-1), next: () => step(1),
    before: drawLabels, download, more: () => { rows += ROWS_AT_A_TIME; drawList(); },
  };
  for (const [id, react] of Object.entries(clicks)) byId(id).addEventListener("click", react);
  addEventListener("keydown", event => {
    const id = { a: "accept", r: "reject", p: "previous", n: "next", b: "before" }[event.key.toLowerCase()];
    if (id && event.target.type !== "search" && !(event.ctrlKey || event.metaKey || event.altKey || event.repeat)) byId(id).click();
  });
  byId("filter").addEventListener("input", filter);
  for (const button of document.querySelectorAll("[data-case]")) button.addEventListener("click", () => {
    [byId("filter").value, listed] = [button.textContent, findings.filter(each => each.case === button.textContent)];
    if (listed.length) show(listed[0]); else drawList();
    scrollTo(0, 0);
  });
  addEventListener("pageshow", () => setTimeout(() => { filter(); drawLabels(); }));
  filter();
  byId("review").hidden = !findings.length;
  if (findings.length) await show(findings.find(each => `#${each.id}` === location.hash) ?? findings[0]);
}
