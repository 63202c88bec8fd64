// Fields made from a JSON Schema. What has no field of its own is typed as JSON, and the API checks it all.

import { h } from "./dom.js";
import { choice, textField } from "./forms.js";
import { MASK, parseObject, parseTyped } from "./json.js";

// A model may contain itself.
const DEEPEST = 3;
const EXAMPLES = { date: "2030-01-31", "date-time": "2030-01-31T12:00:00Z", array: "[…]", object: "{…}" };

// Gives {nodes, read}. `read(values, {masked})` makes the object from the form's values, less the empty fields.
export function objectFields(schema, schemas, path = []) {
  const { properties = {}, required = [], additionalProperties } = resolved(schema, schemas);
  const fields = Object.entries(properties).map(([name, each]) => ({
    name,
    ...field(resolved(each, schemas), schemas, [...path, name], required.includes(name)),
  }));
  const others = JSON.stringify(path);
  const read = (values, options) => {
    const given = fields.map(({ name, read }) => [name, read(values, options)]);
    const named = Object.fromEntries(given.filter(([, value]) => value !== undefined));
    return { ...parseObject(values[others] ?? "", "The other arguments are"), ...named };
  };
  const nodes = [fields.map(({ node }) => node), additionalProperties && textField("Others, as JSON", others)];
  return { nodes, read };
}

// Leaving a field empty stands for null, so `T | None` is a field for T.
function resolved(schema, schemas) {
  const { $ref, anyOf, ...rest } = schema;
  const kinds = anyOf?.filter(({ type }) => type !== "null") ?? [];
  if ($ref) return { ...resolved(schemas[$ref.split("/").at(-1)], schemas), ...rest };
  const nullable = kinds.length < anyOf?.length;
  return { ...(kinds.length === 1 && resolved(kinds[0], schemas)), ...rest, nullable };
}

function field(schema, schemas, path, isRequired) {
  const { type, format, description, nullable } = schema;
  const label = `${path.at(-1)}${isRequired && !nullable ? " *" : ""}`;
  const unset = isRequired && nullable ? null : undefined;
  const hint = description && h("small", {}, description.replaceAll("`", ""));
  if (schema.properties && path.length < DEEPEST) {
    const { nodes, read } = objectFields(schema, schemas, path);
    const readUnlessEmpty = (...given) => {
      const value = read(...given);
      return Object.keys(value).length || (isRequired && !nullable) ? value : unset;
    };
    return { node: h("fieldset", {}, h("legend", {}, label), nodes), read: readUnlessEmpty };
  }
  const name = JSON.stringify(path);
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : type === "boolean" && [true, false]);
  const isText = type === "string" && !choices;
  const isSecret = format === "password";
  const isNumber = type === "integer" || type === "number";
  const complaint = `"${path.join(".")}" takes ${isNumber ? "a number, such as 2 or 2.5" : "JSON, with text in quotes"}.`;
  const node = choices
    ? choice(label, name, "", ["", ...choices.map((each) => [JSON.stringify(each), String(each)])])
    : textField(label, name, null, {
        "aria-label": label,
        type: isSecret && "password",
        autocomplete: isSecret ? "new-password" : "off",
        placeholder: EXAMPLES[format] ?? EXAMPLES[type] ?? (isText ? null : isNumber ? type : "JSON"),
      });
  if (hint) node.append(hint);
  const read = ({ [name]: text }, { masked } = {}) => {
    if (!text) return unset;
    return isSecret && masked ? MASK : isText ? text : parseTyped(text, complaint);
  };
  return { node, read };
}
