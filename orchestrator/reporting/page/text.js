// Numbers and lists in words.

/** @template T @param {T[]} values */
export const unique = (values) => [...new Set(values)];
export const inOrder = new Intl.Collator("en", { numeric: true }).compare;
/** @param {string} text */
export const capital = (text) => text.replace(/^(?!p\d)./, (letter) => letter.toUpperCase());
/** @param {Intl.NumberFormatOptions} options */
const format = (options) => new Intl.NumberFormat("en", options).format;
export const whole = format({ maximumFractionDigits: 0 });
export const tenths = format({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const short = format({ maximumSignificantDigits: 4 });
export const change = format({
  style: "percent",
  signDisplay: "exceptZero",
  minimumFractionDigits: 1,
});
/** @param {number | null | undefined} value */
export const figure = (value) =>
  value == null ? "" : Math.abs(value) >= 1000 ? whole(value) : short(value);
/** @param {number} value */
export const dollars = (value) => `$${value.toFixed(value >= 1 ? 2 : 3)}`;
/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
/** @param {unknown[]} parts */
export const joined = (parts, between = ", ") => parts.filter(Boolean).join(between);

/**
 * @template T, K @param {Iterable<T>} items @param {(item: T) => K} keyOf
 * @returns {Map<K, T[]>}
 */
export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
