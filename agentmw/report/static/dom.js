"use strict";
// Elements and numbers. A string only ever becomes a text node.

function el(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child === 0 || Boolean(child)));
  return element;
}

const note = (text) => el("p.faint", {}, text);
const card = (title, ...children) => el("section.card", {}, el("h2", {}, title), children);
const clipped = (text) => el("div.clipped", { title: text.textContent ?? text }, text);
const grid = (...cards) => el("div.grid", {}, cards);
const tiles = (pairs) =>
  el("div.tiles", {}, pairs.map(([label, value]) => el("div.tile", {}, el("span.faint", {}, label), el("b", {}, value))));

function table(headings, rows) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", {}, el("thead", {}, line("th", headings)), el("tbody", {}, rows.map((row) => line("td", row))));
}

const number = (value, digits = 2) => (value == null ? "–" : value.toLocaleString("en", { maximumFractionDigits: digits }));
const percent = (share) => (share == null ? "–" : share > 0 && share < 0.0005 ? "<0.1%" : `${number(100 * share, 1)}%`);
const signed = (value, digits = 2) => value.toLocaleString("en", { maximumFractionDigits: digits, signDisplay: "exceptZero" });
const date = (seconds) => new Date(1000 * seconds).toLocaleString("sv").slice(0, 16);
const mean = (values) => (values.length ? values.reduce((sum, value) => sum + value, 0) / values.length : null);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const detailOf = async ({ block }, { index }) => (await unpack(`block-${Math.floor(index / block)}`))[index % block];
