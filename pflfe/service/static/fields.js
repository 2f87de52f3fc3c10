// The fields that both pages have: the numbers that a model's measurements take, and the choice of a series.
import { $, element } from "./common.js";
import { json } from "./session.js";

export function showInputs({ inputs }, suffix = "") {
  $("numbers").replaceChildren(...inputs.map(({ key, name, unit }) =>
    element("label", {}, `${name} in ${unit}${suffix} `, element("input", { id: key, inputMode: "decimal", autocomplete: "off" }))));
}

// A number, or "" for none. The service reads them alike, but only after a long upload.
export function readInput({ name, unit, unit_pattern, example, most }, text) {
  const bare = text.replace(new RegExp(`(${unit_pattern})\\s*$`, "i"), "").trim().replace(",", ".");
  if (text.includes(",") && /^[1-9]\d{0,2}\.\d{3}$/.test(bare)) {
    throw new Error(`The ${name} ${bare.replace(".", ",")} could mean ${bare.replace(".", "")} or ${bare}. Write one of those.`);
  }
  if (text.trim() && !(/^(\d+\.?\d*|\.\d+)$/.test(bare) && bare <= most)) {
    throw new Error(`The ${name} must be a number in ${unit}, such as ${example}.`);
  }
  return bare && Number(bare);
}

export const seriesOf = async (row) => (await json(`api/jobs/${row.job}/series?scan=${encodeURIComponent(row.name)}`)).series;

// What can be chosen for a scan, each with its present `value`: the series, and any number that an error's `code` asks for.
export function choicesOf(row, series, code = row.problem_code) {
  const { choices } = row;
  const present = series.find((each) => (row.entry ? each.series === row.series : [each.series, each.number].includes(choices.series)));
  const options = [["", "Chosen automatically"], ...series.map((each) => [each.series, `${each.number}: ${each.text}`])];
  const numbers = [["acquisition", 1], ["channel", 0]].filter(([name]) => code === `choose_${name}` || choices[name]);
  return [...series.length > 1 ? [{ name: "series", label: "Series", options, value: present?.series ?? "" }] : [],
    ...numbers.map(([name, min]) => ({ name, label: `Which ${name}, counted from ${min}`, min, value: choices[name] ?? "" }))];
}

export function controlOf({ name, label, options, min }) {
  return element("label", {}, label, options ? element("select", { name }, ...options.map(([value, text]) => element("option", { value }, text)))
    : element("input", { name, type: "number", min }));
}

// By name: what the reader has `picked`, or else the present value.
export const answersTo = (choices, picked) => Object.fromEntries(choices.map(({ name, value }) => [name, picked[name] ?? value]));
