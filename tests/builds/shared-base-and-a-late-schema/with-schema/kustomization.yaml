resources: [../base]
namespace: with-schema
openapi: {path: schema.json}
