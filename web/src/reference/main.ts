import SwaggerUI from "swagger-ui-dist/swagger-ui-es-bundle.js";
import "swagger-ui-dist/swagger-ui.css";

SwaggerUI({
  dom_id: "#root",
  url: new URL("openapi.json", document.baseURI).href,
  validatorUrl: null,
  // A list this long is drawn only where it shows, so the browser's own search misses most of it.
  filter: true,
  defaultModelsExpandDepth: 0,
});
