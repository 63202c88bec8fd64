// JSON whose numbers stay as they were written. JSON.parse alone rounds a 64-bit id, and makes 2.0 into 2.

// What the API shows in place of a secret.
export const MASK = "**********";

class WrittenNumber extends Number {
  constructor(source) {
    super(source);
    this.source = source;
  }

  toJSON() {
    return JSON.rawJSON(this.source);
  }
}

export function parseJson(text) {
  const keepDigits = (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value)
      ? new WrittenNumber(context.source)
      : value;
  return JSON.parse(text, keepDigits);
}

// `complaint` says what is wanted, which the browser's own message does not.
export function parseTyped(text, complaint) {
  if (!JSON.rawJSON && /\d/.test(text)) throw new Error("This browser could change the numbers. Use a newer one.");
  try {
    return parseJson(text);
  } catch {
    throw new Error(complaint);
  }
}

export function parseObject(typed, what = "Arguments are") {
  const text = typed.trim() || "{}";
  const complaint = `${what} a JSON object, such as {"version": "2"}.`;
  if (!text.startsWith("{")) throw new Error(complaint);
  return parseTyped(text, complaint);
}
