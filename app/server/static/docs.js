// The API view, which renders the OpenAPI document.

async function renderDocsView() {
  const { paths, components } = await fetchJson("/openapi.json");
  const renderInlineCode = (text = "") =>
    text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));
  const usedSchemas = new Set();

  function formatType(schema) {
    if (schema.$ref) {
      const name = schema.$ref.split("/").at(-1);
      if (components.schemas[name].enum) return formatType(components.schemas[name]);
      usedSchemas.add(name);
      return name;
    }
    if (schema.anyOf) return schema.anyOf.map(formatType).join(" | ");
    if (schema.enum) return schema.enum.join(" | ");
    if (schema.prefixItems) return `[${schema.prefixItems.map(formatType).join(", ")}]`;
    if (schema.items) return `${formatType(schema.items)}[]`;
    return schema.additionalProperties
      ? `{key: ${formatType(schema.additionalProperties)}}`
      : (schema.type ?? "object");
  }

  function renderOperation([path, { get }]) {
    const responseSchema = get.responses[200].content?.["application/json"].schema;
    const renderParameter = ({ name, required, schema, description }) => [
      h("code", null, name),
      renderInlineCode(description),
      h("input", {
        name,
        required: required ? "" : null,
        "aria-label": name,
        placeholder: schema.default ?? formatType(schema),
      }),
    ];
    function onsubmit(event) {
      event.preventDefault();
      location.assign(buildUrl(path, Object.fromEntries(new FormData(event.target))));
    }
    return h(
      "form.card",
      { onsubmit },
      h(
        "div.heading",
        null,
        h(
          "h2",
          null,
          `GET ${path}`,
          h("span.muted", null, ` → ${responseSchema ? formatType(responseSchema) : "text"}`),
        ),
        h("button", null, "Try it"),
      ),
      h("p", null, renderInlineCode(get.description)),
      get.parameters &&
        renderTable(["Parameter", "Meaning", "Value"], get.parameters.map(renderParameter)),
    );
  }

  const operations = Object.entries(paths).map(renderOperation);
  const models = [];
  for (const name of usedSchemas) {
    const fields = Object.entries(components.schemas[name].properties).map(([key, schema]) => [
      key,
      formatType(schema),
    ]);
    models.push(h("section.card", null, h("h2", null, name), renderDefinitionList(fields)));
  }
  return {
    title: "API",
    content: [
      h("h1", null, "API"),
      h(
        "p.muted",
        null,
        "Every operation is read-only. This page is generated from ",
        h("a", { href: "/openapi.json" }, "/openapi.json"),
        ".",
      ),
      h("div.stack", null, operations, h("h1", null, "Types"), h("div.trio", null, models)),
    ],
  };
}
