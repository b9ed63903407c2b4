for (const map of document.querySelectorAll(".map")) {
  const form = map.querySelector("form");
  const filter = () => {
    // A pasted URL stands for its host.
    const wanted = form.elements.host.value.trim().toLowerCase().replace(/^\w+:\/\//, "").replace(/[:/].*/, "");
    const marks = [...form.querySelectorAll(":checked")].map((box) => box.name);
    for (const group of map.querySelectorAll(".host")) {
      const host = group.dataset.host;
      const isCovered = host.startsWith("*") && wanted.includes(".") && wanted.endsWith(host.slice(1));
      const rules = [...group.querySelectorAll(".rule")];
      for (const rule of rules) rule.hidden = !marks.every((mark) => rule.classList.contains(mark));
      group.hidden = !(host.includes(wanted) || isCovered) || rules.every((rule) => rule.hidden);
    }
    map.querySelector(".none").hidden = map.querySelector(".host:not([hidden])") !== null;
  };
  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
}
