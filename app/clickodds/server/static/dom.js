// Building the page. Strings only ever become text nodes, so no name can turn into markup.

export const $ = (selector) => document.querySelector(selector);

/** An element from a tag with its classes, as in `td.number`. */
export function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children);
  return element;
}

/** Replace only the children that differ, so that the others keep their focus and selection. */
export function fill(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

export function fillTable(body, rows, whenEmpty) {
  const nothing = Object.assign(make("td.nothing", whenEmpty), { colSpan: 9 });
  fill(body, rows.length ? rows : [make("tr", nothing)]);
}

/** Writing the same text again would make a screen reader repeat it. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Do some work, and put its failure, if any, into `report`. */
export async function attempt(report, work) {
  try {
    await work();
    say(report, "");
  } catch (error) {
    say(report, error.message);
  }
}

/** Make a button do some work, once at a time. */
export function onPress(button, report, work) {
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    button.disabled = true;
    await attempt(report, work);
    button.disabled = false;
    if (document.activeElement === document.body) button.focus({ preventScroll: true });
  });
  return button;
}
