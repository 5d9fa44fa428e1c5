// Prints the console's types for the schemas of a running broker's OpenAPI document:
//   node proto-tests/console/generate-types.js http://127.0.0.1:8161 > crates/admin/console/lib/schemas.d.ts
import openapiTS, { astToString } from "openapi-typescript";
import { format } from "prettier";

const HEADER = "// Generated from /api/openapi.json by proto-tests/console/generate-types.js. Do not edit.\n\n";

const response = await fetch(new URL("/api/openapi.json", process.argv[2]));
if (!response.ok) throw new Error(`the broker answered ${response.status}: ${await response.text()}`);
// The console builds its own URLs, so it has no use for the types of the paths.
const schemasOnly = { ...(await response.json()), paths: {} };
const types = astToString(await openapiTS(schemasOnly, { emptyObjectsUnknown: true }));
process.stdout.write(await format(HEADER + types, { parser: "typescript", printWidth: 120 }));
