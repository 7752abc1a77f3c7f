// @ts-check
// What the viewer has chosen is in the URL's fragment, so that a link shows the same to a colleague.

/**
 * @typedef {object} View
 * @property {string} name What is looked up.
 * @property {string} state Which sagas are listed: a state or "all". Until one is chosen, the stuck ones, if any.
 * @property {string} after Where that list starts.
 * @property {string} runs Which runs are listed: a state, or else all.
 * @property {string} type These four narrow that list.
 * @property {string} label
 * @property {string} key
 * @property {string} older
 * @property {string} from Where it starts.
 */

/** @returns {View} */
export function view() {
  const query = new URLSearchParams(location.hash.slice(1));
  const get = (/** @type {keyof View} */ part) => query.get(part) ?? "";
  return { name: get("name"), state: get("state"), after: get("after"),
    runs: get("runs"), type: get("type"), label: get("label"), key: get("key"), older: get("older"), from: get("from") };
}

/** @param {Partial<View>} change */
export const linkTo = (change) =>
  "#" + new URLSearchParams(Object.entries({ ...view(), ...change }).filter(([, value]) => value));
