// `restore` and `backup --check` on a backup whose files are changed or missing.
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commandsFor } from "../support/backup-commands.js";
import { createDatabase, idsOf } from "../support/database.js";
import { useDir } from "../support/fixtures.js";
import { sharedCluster } from "../support/shared-cluster.js";

const failure = (code, text) => ({ code, stderr: expect.stringContaining(text) });

test("damage is named, and never gives an older state unless --at asks for it", async () => {
  const { http, url } = await sharedCluster();
  const [db, cli, dir] = [await createDatabase(http, "db", { q: 1 }), commandsFor(url), useDir()];
  const runs = [];
  for (const id of ["a", "b", "c"]) {
    await db.write([id]);
    runs.push(await cli.result("backup", "db", dir));
  }
  const [, middle, last] = runs.map(({ run }) => run);
  const remove = (path) => rmSync(path, { recursive: true });
  const edit = (change) => (path) => writeFileSync(path, change(readFileSync(path, "latin1")), "latin1");
  function damaged(file, harm) {
    const copy = useDir();
    cpSync(dir, copy, { recursive: true });
    harm(join(copy, "db", file));
    return copy;
  }
  const cases = [
    [`${middle}/range-0.jsonl.gz`, remove, 4, " is missing"],
    [`${middle}/range-0.jsonl.gz`, edit((text) => `${text.slice(0, 4)}x${text.slice(5)}`), 4, " is damaged"],
    [`${last}/manifest.jsonl`, remove, 4, " is missing"],
    [`${last}/manifest.jsonl`, edit((text) => text.replace('"q":1', '"q":2')), 4, " is damaged"],
    [`${last}/manifest.jsonl`, edit((text) => text.replace('"version":1', '"version":2')), 1, " has backup format 2"],
    [middle, remove, 4, "/manifest.jsonl is missing"],
  ];
  for (const [file, harm, code, problem] of cases) {
    const copy = damaged(file, harm);
    const [restored, checked] = await Promise.all([
      cli.run("restore", copy, "--as", "copy"),
      cli.run("backup", "db", copy, "--check"),
    ]);
    expect(restored).toMatchObject(failure(code, file + problem));
    expect([checked.code, checked.stdout + checked.stderr]).toEqual([code, expect.stringContaining(file + problem)]);
  }
  const holed = damaged(middle, remove);
  const restoreAt = (time) => cli.run("restore", holed, "--as", "copy", "--at", time);
  expect(await restoreAt(runs[1].finished_at)).toMatchObject(failure(4, `${middle}/manifest.jsonl is missing`));
  expect(await restoreAt("2001-01-01T00:00Z")).toMatchObject(failure(1, "No run had finished"));
  expect(await restoreAt(runs[0].finished_at)).toMatchObject({ code: 0 });
  expect(idsOf((await http.read("/copy/_all_docs")).rows)).toEqual(["a"]);
});
