// Numbers and times for people.

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export function count(number) {
  return number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
}

export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function sum(items, valueOf = (item) => item) {
  return items.reduce((total, item) => total + (valueOf(item) ?? 0), 0);
}

// The two largest units, such as "3m 20s".
export function duration(millis) {
  if (millis < 1000) return `${Math.round(millis)}ms`;
  const seconds = Math.round(millis / 1000);
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  const [[unit, size], smaller] = UNITS.slice(index);
  const rest = smaller && Math.floor((seconds % size) / smaller[1]);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smaller[0]}` : ""}`;
}

export function relative(time) {
  const ahead = new Date(time) - Date.now();
  if (Math.abs(ahead) < 1000) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

export function absolute(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
}

export function sentence(text) {
  return text[0].toUpperCase() + text.slice(1);
}
