// Holds a Pinfold session, streams a command's output, and undoes its change.
//
// Run it in any project's folder, with `pinfold` on PATH: bun session.ts, or node session.ts from
// Node.js 22.18 on.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

/** The part of a receipt that is used here. */
interface Receipt {
  id: string;
  exit_code: number;
  changes?: { made: number; changed: number; removed: number };
}

/** Runs a command that answers with one JSON document. */
async function pinfold<Answer>(...words: string[]): Promise<Answer> {
  const { stdout } = await promisify(execFile)("pinfold", ["--json", ...words]);
  return JSON.parse(stdout);
}

/** Passes on each line of both streams as it is written, and returns the receipt. */
async function run(session: string, script: string, onLine: (line: string) => void): Promise<Receipt> {
  const folder = await mkdtemp(join(tmpdir(), "receipt-"));
  try {
    const receipt = join(folder, "receipt.json");
    const words = ["exec", "--session", session, "--timeout", "1m", "--receipt", receipt];
    const command = spawn("pinfold", [...words, "--", "sh", "-c", script], {
      stdio: ["ignore", "pipe", "pipe"],
    });
    for (const input of [command.stdout, command.stderr]) {
      createInterface({ input }).on("line", onLine);
    }
    const [code] = await once(command, "close");
    if (!existsSync(receipt)) throw new Error(`nothing ran; pinfold exited ${code}`);
    return JSON.parse(await readFile(receipt, "utf8"));
  } finally {
    await rm(folder, { recursive: true });
  }
}

const show = (line: string): void => console.log(">", line);
const made = "pinfold-example.txt";

// If this program is killed, `--idle` ends the session.
const { id } = await pinfold<{ id: string }>("session", "start", "--idle", "10m");
try {
  await run(id, "echo 'from the first command' > ~/note", show);
  const receipt = await run(id, `echo copying; cp ~/note ${made}; cat ${made}`, show);
  console.log(`exit ${receipt.exit_code}, made ${receipt.changes?.made}`);
  console.log("before undo:", existsSync(made) ? "there" : "gone");
  await pinfold("undo", receipt.id);
  console.log("after undo:", existsSync(made) ? "there" : "gone");
} finally {
  await pinfold("session", "stop", id);
}
