//! The keywords of several schemas that one value must satisfy together.

use serde_json::{Map, Value};

/// Each type, in order of preference, with the keywords that imply it where no `type` is given.
const TYPES: [(&str, &[&str]); 7] = [
    ("string", &["pattern", "format", "minLength", "maxLength"]),
    ("object", &["properties", "required", "additionalProperties"]),
    ("array", &["items", "prefixItems", "minItems"]),
    ("number", &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]),
    ("integer", &[]),
    ("boolean", &[]),
    ("null", &[]),
];

/// A conjunction of schemas.
#[derive(Clone, Default)]
pub(super) struct SchemaConjunction<'a> {
    schemas: Vec<&'a Map<String, Value>>,
    /// The `anyOf` and `oneOf` lists from which no branch has been chosen yet.
    unions: Vec<&'a [Value]>,
}

impl<'a> SchemaConjunction<'a> {
    /// Adds `schema` and returns its `allOf` members, or `None` if no value satisfies it.
    pub fn add(&mut self, schema: &'a Value) -> Option<&'a [Value]> {
        let Some(object) = schema.as_object() else { return (schema != false).then_some(&[]) };
        let mut members: &[Value] = &[];
        for (keyword, value) in object {
            match (keyword.as_str(), value) {
                ("not", Value::Object(negated)) if negated.is_empty() => return None,
                ("anyOf" | "oneOf", Value::Array(branches)) => self.unions.push(branches),
                ("allOf", Value::Array(subschemas)) => members = subschemas,
                _ => {}
            }
        }
        self.schemas.push(object);
        Some(members)
    }

    pub fn take_union(&mut self) -> Option<&'a [Value]> {
        self.unions.pop()
    }

    /// Estimates the cost of reading the conjunction once, in units of the instance generator's work budget.
    pub fn estimate_cost(&self) -> usize {
        let count_elements = |value: &Value| value.as_array().map_or(0, Vec::len);
        self.schemas
            .iter()
            .map(|object| 1 + (object.len() + object.values().map(count_elements).sum::<usize>()) / 16)
            .sum()
    }

    /// Iterates over the value of `keyword` in each schema that has it.
    pub fn iter_values(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        // A schema has few keywords, so a scan is quicker than a hash.
        self.schemas.iter().filter_map(move |object| Some(object.iter().find(|(key, _)| *key == keyword)?.1))
    }

    pub fn find_value(&self, keyword: &'static str) -> Option<&'a Value> {
        self.iter_values(keyword).next()
    }

    /// Returns the tightest bounds on a count from the two keywords.
    pub fn get_count_bounds(&self, min_keyword: &'static str, max_keyword: &'static str) -> (usize, usize) {
        let iter_counts =
            |keyword| self.iter_values(keyword).filter_map(Value::as_f64).map(|count| count as u32 as usize);
        (iter_counts(min_keyword).max().unwrap_or(0), iter_counts(max_keyword).min().unwrap_or(usize::MAX))
    }

    /// Returns the values that `const` and `enum` allow, without null unless it is the only one.
    pub fn get_enum_values(&self) -> Option<Vec<&'a Value>> {
        let enums = self.iter_values("enum").filter_map(|list| list.as_array().map(Vec::as_slice));
        let mut lists = self.iter_values("const").map(std::slice::from_ref).chain(enums);
        let mut choices: Vec<_> = lists.next()?.iter().collect();
        for list in lists {
            let allowed: rustc_hash::FxHashSet<_> = list.iter().collect();
            choices.retain(|choice| allowed.contains(choice));
        }
        if choices.iter().any(|choice| !choice.is_null()) {
            choices.retain(|choice| !choice.is_null());
        }
        Some(choices)
    }

    /// Returns the allowed types in order of preference. `default_type` applies if no keyword implies one.
    pub fn iter_types(&self, default_type: &'static str) -> impl Iterator<Item = &'static str> {
        let implied_type = self.find_value("type").is_none().then(|| {
            let implied_entry = TYPES
                .iter()
                .find(|(_, keywords)| keywords.iter().any(|keyword| self.find_value(keyword).is_some()));
            implied_entry.map_or(default_type, |(type_name, _)| type_name)
        });
        TYPES.iter().map(|(type_name, _)| *type_name).filter(move |type_name| match implied_type {
            Some(implied_type) => implied_type == *type_name,
            None => self.iter_values("type").all(|declared| {
                wrap_in_slice(declared)
                    .iter()
                    .any(|name| name == type_name || (name == "number" && *type_name == "integer"))
            }),
        })
    }

    pub fn iter_required_names(&self) -> impl Iterator<Item = &'a str> {
        self.iter_values("required").flat_map(wrap_in_slice).filter_map(Value::as_str)
    }

    pub fn iter_property_names(&self) -> impl Iterator<Item = &'a str> {
        self.iter_values("properties").filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str)
    }

    /// Whether the schema describes values under keys that it does not list.
    pub fn is_dictionary(&self) -> bool {
        self.iter_property_names().next().is_none()
            && (self.iter_values("additionalProperties").any(Value::is_object)
                || self.find_value("patternProperties").is_some())
    }

    /// Returns the schemas of the property `name`. An undeclared property is assumed to match the first
    /// `patternProperties` entry.
    pub fn get_property_schemas(&self, name: &str) -> Vec<&'a Value> {
        let find_schema = |object: &&'a Map<String, Value>| {
            let declared_schema = object.get("properties").and_then(|properties| properties.get(name));
            declared_schema
                .or_else(|| object.get("patternProperties")?.as_object()?.values().next())
                .or_else(|| object.get("additionalProperties"))
        };
        self.schemas.iter().filter_map(find_schema).collect()
    }

    pub fn get_tuple_length(&self) -> usize {
        self.schemas.iter().map(|object| split_tuple_schemas(object).0.len()).max().unwrap_or(0)
    }

    /// Returns the schemas of the array item at `index`.
    pub fn get_item_schemas(&self, index: usize) -> Vec<&'a Value> {
        let items = self.schemas.iter().map(|object| split_tuple_schemas(object)).filter_map(
            |(leading_schemas, remaining_schema)| leading_schemas.get(index).or(remaining_schema),
        );
        items.chain(self.iter_values("contains")).collect()
    }
}

/// Returns whether `schema` explicitly allows null, and none of its keywords excludes null.
pub(super) fn is_nullable(schema: &Value) -> bool {
    let allows_null = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "type" => Some(wrap_in_slice(value).iter().any(|name| name == "null")),
        "enum" => Some(wrap_in_slice(value).contains(&Value::Null)),
        "anyOf" | "oneOf" => Some(wrap_in_slice(value).iter().any(is_nullable)),
        "const" | "$ref" | "allOf" => Some(false),
        _ => None,
    };
    schema.as_object().into_iter().flatten().filter_map(allows_null).min() == Some(true)
}

/// Returns the schemas of an array's leading items and of its remaining items, in draft 7 or 2020-12 syntax.
fn split_tuple_schemas(object: &Map<String, Value>) -> (&[Value], Option<&Value>) {
    match (object.get("prefixItems"), object.get("items")) {
        (_, Some(Value::Array(leading_schemas))) => (leading_schemas, object.get("additionalItems")),
        (Some(Value::Array(leading_schemas)), remaining_schema) => (leading_schemas, remaining_schema),
        (_, remaining_schema) => (&[], remaining_schema),
    }
}

fn wrap_in_slice(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
