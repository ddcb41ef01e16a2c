// `npm run build`: compiles what has changed, and deletes the output of sources that are gone.
import { build } from "./steps.js";

build();
