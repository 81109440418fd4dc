// Numbers and names as the page writes them.

export const UNKNOWN = "–";

export const whole = (value) => Math.round(value).toLocaleString("en");
export const digits = (value, count) => value.toLocaleString("en", { maximumSignificantDigits: count });
export const nameOf = ({ item, title }) => title ?? `Item ${item}`;

const brief = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const counted = (count, noun) => `${brief(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([least]) => seconds >= 2 * least) ?? [1, "s"];
  return `${(seconds / size).toFixed(seconds < 10 ? 1 : 0)} ${unit}`;
}
