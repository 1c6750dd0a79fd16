declare module "swagger-ui-dist/swagger-ui-es-bundle.js" {
  const SwaggerUI: import("swagger-ui-dist").SwaggerUIBundle;
  export default SwaggerUI;
}
