"use strict";
for (const filters of document.querySelectorAll(".leakcheck .filters")) {
  const search = filters.querySelector("input[type=search]");
  const findings = [...filters.parentElement.querySelectorAll(".finding")].map((element) => ({
    element,
    text: [...element.querySelectorAll("summary, .facts")].map((part) => part.textContent).join(" ").toLowerCase(),
  }));
  const apply = () => {
    const kinds = new Set([...filters.querySelectorAll("input:checked")].map((box) => box.value));
    const words = search.value.toLowerCase().split(/\s+/);
    let shown = 0;
    for (const { element, text } of findings) {
      element.hidden = !kinds.has(element.dataset.kind) || !words.every((word) => text.includes(word));
      if (!element.hidden) shown += 1;
    }
    filters.querySelector("output").value = shown < findings.length ? `${shown} of ${findings.length}` : "";
  };
  filters.addEventListener("input", apply);
  filters.hidden = false;
}
for (const link of document.querySelectorAll(".leakcheck .legend a")) {
  link.addEventListener("click", () => {
    Object.assign(document.getElementById(link.hash.slice(1)), { open: true, hidden: false });
  });
}
