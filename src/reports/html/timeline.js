/* global document, HTMLButtonElement */
// Each bar is followed by a template with its messages.
for (const finding of document.querySelectorAll(".finding")) {
  const chart = finding.querySelector(".chart");

  /** @param {Element} bar */
  const showDetails = (bar) => {
    finding.querySelector(".shown")?.classList.remove("shown");
    bar.classList.add("shown");
    const messages = /** @type {HTMLTemplateElement} */ (bar.nextElementSibling);
    finding.querySelector(".details")?.replaceChildren(messages.content.cloneNode(true));
  };

  chart?.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLButtonElement) showDetails(target);
  });

  const violation = chart?.querySelector("button.violation");
  if (chart && violation) {
    showDetails(violation);
    const [chartBounds, barBounds] = [chart.getBoundingClientRect(), violation.getBoundingClientRect()];
    chart.scrollTo(
      barBounds.left - chartBounds.left - chartBounds.width * 0.7,
      barBounds.top - chartBounds.top - chartBounds.height / 2,
    );
  }
}
