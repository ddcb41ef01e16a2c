/** Extracts the filters and the validator from a design document. */
import { ApiError, excerpt } from "../errors.js";
import { isObject, type Json, type JsonObject } from "../text/values.js";

/** All that is needed to run one function. */
export interface Script {
  /** How errors refer to the function. */
  readonly name: string;
  readonly source: string;
  /** The design document as JSON, for `require` and `this`. */
  readonly design: string;
}

/** The methods throw `compilation_error` for a function that is not a string of JavaScript. */
export class DesignDocument {
  readonly #members: JsonObject;

  constructor(
    private readonly id: string,
    private readonly json: string,
  ) {
    this.#members = JSON.parse(json) as JsonObject;
  }

  get hasValidator(): boolean {
    return (this.#members.validate_doc_update ?? null) !== null;
  }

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
    throw new ApiError("compilation_error", `\`filters\` of ${excerpt(this.id)} must be an object.`);
  }

  #script(member: string, source: Json | undefined): Script {
    const name = `${member} of ${excerpt(this.id)}`;
    const language = this.#members.language ?? "javascript";
    if (typeof source !== "string" || typeof language !== "string" || language.toLowerCase() !== "javascript") {
      throw new ApiError("compilation_error", `${name} must be a string of JavaScript. No other language is offered.`);
    }
    // The design document can be large and travels with every batch, so it is left out unless the source may use it.
    return { name, source, design: /\b(?:require|this)\b/.test(source) ? this.json : "{}" };
  }
}
