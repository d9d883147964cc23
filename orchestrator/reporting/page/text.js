"use strict";
// Numbers and lists in words.

const unique = (values) => [...new Set(values)];
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const capital = (text) => text.replace(/^(?!p\d)./, (letter) => letter.toUpperCase());
const format = (options) => new Intl.NumberFormat("en", options).format;
const whole = format({ maximumFractionDigits: 0 });
const tenths = format({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const short = format({ maximumSignificantDigits: 4 });
const change = format({ style: "percent", signDisplay: "exceptZero", minimumFractionDigits: 1 });
const figure = (value) =>
  value == null ? "" : Math.abs(value) >= 1000 ? whole(value) : short(value);
const dollars = (value) => `$${value.toFixed(value >= 1 ? 2 : 3)}`;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const joined = (parts, between = ", ") => parts.filter(Boolean).join(between);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// The item with the highest score, and the first of several.
const highest = (items, score) =>
  items.reduce((top, item) => (score(item) > score(top) ? item : top));
