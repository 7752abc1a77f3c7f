// @ts-check
// What the viewer has chosen is in the URL's fragment, so that a link shows the same to a colleague.

/**
 * @typedef {object} View
 * @property {string} name What is looked up.
 * @property {string} state Which sagas are listed: a state or "all". Until one is chosen, the stuck ones, if any.
 * @property {string} after Where that list starts.
 */

/** @returns {View} */
export function view() {
  const query = new URLSearchParams(location.hash.slice(1));
  return { name: query.get("name") ?? "", state: query.get("state") ?? "", after: query.get("after") ?? "" };
}

/** @param {Partial<View>} change */
export const linkTo = (change) =>
  "#" + new URLSearchParams(Object.entries({ ...view(), ...change }).filter(([, value]) => value));
