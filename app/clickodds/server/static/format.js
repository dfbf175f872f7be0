// Numbers and times as text. A metric that the events do not define is null, and shows as a dash.

function number(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "–" : format(value));
}

const digits = (count) => ({ minimumFractionDigits: count, maximumFractionDigits: count });

export const count = number({ maximumFractionDigits: 0 });
export const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
export const total = (value) => (value < 1e9 ? count(value) : compact(value));
export const decimal = number(digits(3));
export const signed = number({ ...digits(3), signDisplay: "exceptZero" });
export const brief = number({ maximumSignificantDigits: 3 });
export const percent = number({ style: "percent", maximumSignificantDigits: 3 });
export const share = number({ style: "percent", ...digits(1) });

export function bytes(value) {
  const power = Math.min(Math.floor(Math.log10(value || 1) / 3), 3);
  return `${brief(value / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  return seconds < 120 ? `${brief(seconds)} s` : `${brief(seconds / 60)} min`;
}

const time = (options) => new Intl.DateTimeFormat("en", { hourCycle: "h23", ...options }).format;
const ofDay = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
export const clock = (seconds) => time(ofDay)(seconds * 1000);
export const moment = (iso) => time({ month: "short", day: "numeric", ...ofDay })(new Date(iso));
