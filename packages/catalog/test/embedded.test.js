// The embedded catalog must notice any damage to its files.
import { cpSync } from "node:fs";
import { openEmbeddedStore } from "@shardfeed/catalog";
import { expect, test } from "vitest";
import { damage, damageCases, filler } from "../../../test/support/damage.js";
import { useDir } from "../../../test/support/fixtures.js";

const ADVICE = /is damaged \(.+\)\. To recover, move the directory away .* adopts the databases from the nodes/s;

test("after any damage the catalog has the right content or refuses, also at the next try", async () => {
  const original = useDir();
  const model = new Map();
  for (let run = 0; run < 3; run++) {
    const store = await openEmbeddedStore(original);
    expect(store.entries).toEqual(model);
    for (let index = 0; index < 30; index++) {
      const key = `database/${run * 20 + index}`;
      const to = index % 7 === 0 ? undefined : filler(`${run} ${key}`, 1600);
      await store.swap([{ key, from: model.get(key), to }]);
      to === undefined ? model.delete(key) : model.set(key, to);
    }
    await store.close();
  }

  for (const each of damageCases(Number(process.env.DAMAGE_ROUNDS ?? 4))) {
    const dir = useDir();
    cpSync(original, dir, { recursive: true });
    const description = damage(dir, each);
    const opened = await openEmbeddedStore(dir).catch((error) => error);
    if (opened instanceof Error) {
      expect(opened.message, description).toMatch(ADVICE);
      expect(opened.message, description).toContain(dir);
      await expect(openEmbeddedStore(dir), description).rejects.toThrow(ADVICE);
    } else {
      await opened.close();
      expect(opened.entries, description).toEqual(model);
    }
  }
});
