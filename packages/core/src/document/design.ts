/** The functions that a design document holds. */
import { ApiError, excerpt } from "../errors.js";
import { isObject, type Json, type JsonObject } from "../selector/collation.js";

/** All that is needed to run one function. */
export interface Script {
  /** Names it in errors. */
  readonly name: string;
  readonly source: string;
  /** The design document as JSON, for `require` and `this`. */
  readonly design: string;
}

export class DesignDocument {
  readonly #id: string;
  readonly #json: string;
  readonly #members: JsonObject;

  constructor(id: string, json: string) {
    this.#id = id;
    this.#json = json;
    this.#members = JSON.parse(json) as JsonObject;
  }

  get hasValidator(): boolean {
    return (this.#members.validate_doc_update ?? null) !== null;
  }

  /** This and the methods below fail with `compilation_error` on what is not the text of a JavaScript function. */
  validator(): Script | undefined {
    return this.hasValidator ? this.#script("validate_doc_update", this.#members.validate_doc_update) : undefined;
  }

  filter(name: string): Script | undefined {
    const filters = this.#filters();
    return Object.hasOwn(filters, name) ? this.#script(`filters.${excerpt(name)}`, filters[name]) : undefined;
  }

  scripts(): Script[] {
    const filters = Object.keys(this.#filters()).map((name) => this.filter(name));
    return [...filters, this.validator()].filter((script) => script !== undefined);
  }

  #filters(): JsonObject {
    const filters = this.#members.filters ?? {};
    if (isObject(filters)) return filters;
    throw new ApiError("compilation_error", `\`filters\` of ${excerpt(this.#id)} must be an object.`);
  }

  #script(member: string, source: Json | undefined): Script {
    const name = `${member} of ${excerpt(this.#id)}`;
    if (typeof source !== "string" || (this.#members.language ?? "javascript") !== "javascript") {
      throw new ApiError("compilation_error", `${name} must be a string of JavaScript. No other language is offered.`);
    }
    // A design document can be large, and goes along with every batch.
    return { name, source, design: /\b(?:require|this)\b/.test(source) ? this.#json : "{}" };
  }
}
