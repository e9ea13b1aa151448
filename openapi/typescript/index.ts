import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

export type * from "./schema.js";

/** Matches every integer literal that may exceed 2^53, and no float's digits. */
const LONG_INTEGER = /(?<![\d.])\d{16,}(?![\d.eE])/;

/** A reviver for JSON.parse that returns an integer as a string if a number would round it. */
function preserveLargeInteger(_key: string, value: unknown, context?: { source?: string }) {
  const isUnsafe = typeof value === "number" && !Number.isSafeInteger(value);
  return isUnsafe && /^-?\d+$/.test(context!.source!) ? context!.source : value;
}

/** Rewrites a JSON response, since openapi-fetch accepts no reviver. */
async function quoteLargeIntegers({ response }: { response: Response }) {
  if (!response.body || response.headers.get("Content-Type") !== "application/json") return;
  const text = await response.clone().text();
  if (!LONG_INTEGER.test(text)) return;
  return new Response(JSON.stringify(JSON.parse(text, preserveLargeInteger)), response);
}

/** A client for the service at `baseUrl`. */
export function connect(baseUrl: string, apiKey?: string) {
  const headers = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
  const client = createClient<paths>({ baseUrl, headers });
  client.use({ onResponse: quoteLargeIntegers });
  return client;
}

/** The options that send a file's bytes as they are; openapi-fetch would make JSON of them. */
export function fileBody(file: Blob) {
  return {
    body: "",
    bodySerializer: () => file,
    headers: { "Content-Type": "application/octet-stream" },
  };
}
