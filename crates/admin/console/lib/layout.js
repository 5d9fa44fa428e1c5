// Lays out message bodies. Only the space between tokens changes: parsing JSON and printing it
// again would round long numbers, drop repeated keys and rewrite escapes.

/** @typedef {{ text: string, kind?: "name" | "string" | "literal" | "aside" }} Token */

const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const XML_TOKEN = /<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<(?:"[^"]*"|'[^']*'|[^'">])*>|[^<]+/gs;
/** Deeper levels are indented no further, or the layout would grow with the square of the depth. */
const MAX_INDENT = 32;

/** @param {number} depth */
const newLine = (depth) => ({ text: `\n${"  ".repeat(Math.min(Math.max(depth, 0), MAX_INDENT))}` });

/**
 * Why `text` is not JSON, or null if it is.
 * @param {string} text
 */
export function jsonProblem(text) {
  try {
    JSON.parse(text.replace(/^\uFEFF/, ""));
    return null;
  } catch (error) {
    return /** @type {SyntaxError} */ (error).message;
  }
}

/**
 * @param {string} text
 * @returns {Token[] | null} Null unless the text is JSON.
 */
export function layOutJson(text) {
  if (jsonProblem(text)) return null;
  const parts = text.match(JSON_TOKEN) ?? [];
  /** @type {Token[]} */
  const tokens = [];
  let depth = 0;
  parts.forEach((part, index) => {
    if (part === "{" || part === "[") {
      depth += 1;
      tokens.push({ text: part });
      if (!"}]".includes(parts[index + 1])) tokens.push(newLine(depth));
    } else if (part === "}" || part === "]") {
      depth -= 1;
      if (!"{[".includes(parts[index - 1])) tokens.push(newLine(depth));
      tokens.push({ text: part });
    } else if (part === ",") tokens.push({ text: part }, newLine(depth));
    else if (part === ":") tokens.push({ text: ": " });
    else if (parts[index + 1] === ":") tokens.push({ text: part, kind: "name" });
    else tokens.push({ text: part, kind: part.startsWith('"') ? "string" : "literal" });
  });
  return tokens;
}

/**
 * @param {string} text
 * @returns {Token[] | null} Null unless the text is made of tags that pair up.
 */
export function layOutXml(text) {
  const source = text.trim();
  if (!source.startsWith("<")) return null;
  /** @type {Token[]} */
  const tokens = [];
  /** @type {string[]} */
  const open = [];
  const next = new RegExp(XML_TOKEN, "sy");
  let previous = "";
  while (next.lastIndex < source.length) {
    const part = next.exec(source)?.[0];
    if (!part) return null;
    const kind = xmlKind(part);
    if (kind === "text" && !part.trim() && !(previous === "open" && source.startsWith("</", next.lastIndex))) continue;
    const name = /^<\/?([^\s/>]*)/.exec(part)?.[1] ?? "";
    if (kind === "close" && open.pop() !== name) return null;
    const staysOnLine = kind === "text" || previous === "text" || (kind === "close" && previous === "open");
    if (previous && !staysOnLine) tokens.push(newLine(open.length));
    if (kind === "open") open.push(name);
    if (kind === "text") tokens.push({ text: part });
    else if (kind === "aside") tokens.push({ text: part, kind });
    else
      part
        .split(/("[^"]*"|'[^']*')/)
        .forEach((piece, at) => tokens.push({ text: piece, kind: at % 2 ? "string" : "name" }));
    previous = kind;
  }
  return open.length ? null : tokens;
}

/** @param {string} part */
function xmlKind(part) {
  if (!part.startsWith("<") || part.startsWith("<![CDATA[")) return "text";
  if (part.startsWith("<!") || part.startsWith("<?")) return "aside";
  if (part.startsWith("</")) return "close";
  return part.endsWith("/>") ? "empty" : "open";
}

/**
 * @param {Uint8Array} bytes
 * @returns {Token[]}
 */
export function layOutHex(bytes) {
  /** @type {Token[]} */
  const tokens = [];
  for (let offset = 0; offset < bytes.length; offset += 16) {
    const line = [...bytes.subarray(offset, offset + 16)];
    const digits = line.map((byte, at) => byte.toString(16).padStart(2, "0") + (at === 7 ? " " : "")).join(" ");
    const letters = line.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : "·")).join("");
    tokens.push(
      { text: offset.toString(16).padStart(8, "0"), kind: "aside" },
      { text: `  ${digits.padEnd(48)}  ` },
      { text: `${letters}\n`, kind: "aside" },
    );
  }
  return tokens;
}

/**
 * The bytes as text, or null if they are not UTF-8 or hold control characters.
 * @param {Uint8Array} bytes
 * @param {boolean} isCut Whether the body goes on, so that its last character may be incomplete.
 */
export function asText(bytes, isCut) {
  if (bytes.some((byte) => byte < 0x09 || (byte > 0x0d && byte < 0x20))) return null;
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
  } catch {
    return null;
  }
}
