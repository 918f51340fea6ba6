const byId = (id) => document.getElementById(id);

// Each policy is a tbody, so its sentence moves with it. Figures that are missing always come last.
const table = document.querySelector("table");
const headings = [...table.tHead.rows[0].cells];
for (const [column, heading] of headings.entries()) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (body) => body.rows[0].cells[column].textContent;
    const value = (body) => parseFloat(text(body).replace(">99", "99.5").replace("<1", "0.5"));
    const order = (a, b) =>
      isNaN(value(a)) - isNaN(value(b)) ||
      sign * (isNaN(value(a)) ? text(a).localeCompare(text(b)) : value(a) - value(b));
    table.append(...[...table.tBodies].sort(order));
  });
}

if (CLIPS.length) {
  const time = byId("time");
  const play = byId("play");
  let timer = null;
  const show = () => {
    for (const figure of document.querySelectorAll(".clip")) {
      const { columns, rows, captions } = CLIPS[figure.dataset.clip];
      const frame = Math.min(time.valueAsNumber, captions.length - 1);
      const x = (frame % columns) / (columns - 1);
      const y = Math.floor(frame / columns) / Math.max(rows - 1, 1);
      figure.querySelector(".frame").style.backgroundPosition = `${100 * x}% ${100 * y}%`;
      figure.querySelector(".time").textContent = captions[frame];
    }
  };
  const stop = () => {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  };
  const advance = () => {
    time.stepUp();
    show();
    if (time.value === time.max) stop();
  };
  play.addEventListener("click", () => {
    if (timer !== null) return stop();
    if (time.value === time.max) time.value = 0;
    timer = setInterval(advance, Math.min(300, 8000 / time.max));
    play.textContent = "Pause";
    show();
  });
  time.addEventListener("input", () => {
    stop();
    show();
  });
}

const showPair = () => {
  const [a, b] = [byId("first").selectedIndex, byId("second").selectedIndex].sort((x, y) => x - y);
  for (const pair of document.querySelectorAll(".pair")) pair.hidden = pair.dataset.pair !== `${a}-${b}`;
  byId("same").hidden = a !== b;
};
for (const id of ["first", "second"]) byId(id)?.addEventListener("change", showPair);

const showChosen = () => (byId("chosen-id").textContent = byId("chosen").selectedOptions[0].text);
byId("chosen").addEventListener("change", showChosen);

// A browser may restore the menus from an earlier visit.
addEventListener("pageshow", () => {
  if (byId("first")) showPair();
  showChosen();
});
