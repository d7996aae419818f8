// The filter. Its words name models, benchmarks, values of k or any text. A row needs one of the named models, one of
// the benchmarks and one of the values of k, and all other words.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const lower = texts => texts.map(text => text.toLowerCase());
const listed = text => text ? text.toLowerCase().split("\n") : [];
const controls = all("#filter, select"), status = document.querySelector("#count");
const names = JSON.parse(document.querySelector("#names").textContent);
const models = lower(names.models), benchmarks = lower(names.benchmarks);
const items = all(".filtered tbody tr, .filtered figure").map(element => {
  const table = element.closest("table"), headings = table ? all("thead [data-k]", table) : [];
  const context = `${element.closest(".filtered").dataset.about} ${table?.tHead.textContent ?? ""}`;
  return {
    element,
    text: `${context} ${element.textContent}`.toLowerCase(),
    ks: [...listed(element.dataset.k), ...headings.map(heading => heading.dataset.k)],
    models: listed(element.dataset.models),
  };
});

function parse(query) {
  const wanted = { ks: [], models: [], benchmarks: [], words: [] };
  for (const word of query.toLowerCase().replace(/\bk\s*=\s*/g, "k=").split(/[\s,]+/).filter(Boolean)) {
    const named = models.includes(word) ? [word] : models.filter(model => model.includes(word));
    if (/^k=\d*$/.test(word)) wanted.ks.push(...word.match(/\d+/g) ?? []);
    else if (benchmarks.includes(word)) wanted.benchmarks.push(word);
    else if (named.length) wanted.models.push(...named);
    else wanted.words.push(word);
  }
  return wanted;
}

function matches(item, wanted) {
  const one = (values, test) => !values.length || values.some(test);
  const isAbout = model => item.models.length
    ? item.models.some(own => model === own || model.startsWith(`${own}/`)) : item.text.includes(model);
  return one(wanted.ks, k => item.ks.includes(k))
    && one(wanted.models, isAbout)
    && one(wanted.benchmarks, name => item.text.includes(name))
    && wanted.words.every(word => item.text.includes(word))
    && controls.slice(1).every(select => !select.value || item.element.dataset[select.id] === select.value);
}

function applyFilter() {
  const wanted = parse(controls[0].value);
  for (const item of items) item.element.hidden = !matches(item, wanted);
  for (const cell of all(".filtered :is(th, td)[data-k]")) cell.hidden = wanted.ks.length > 0 && !wanted.ks.includes(cell.dataset.k);
  for (const group of all(".filtered, .filtered > .group")) group.hidden = !group.querySelector(":is(tbody tr, figure):not([hidden])");
  const rows = items.filter(item => item.element.matches("tr")), shown = rows.filter(item => !item.element.hidden);
  status.textContent = !controls.some(control => control.value) ? ""
    : items.some(item => !item.element.hidden) ? `${shown.length} of ${rows.length} rows` : "Nothing matches the filter.";
}

if (controls.length) {
  controls.forEach(control => control.addEventListener("input", applyFilter));
  addEventListener("pageshow", () => setTimeout(applyFilter));  // Back restores the controls, and sends no input event
}
