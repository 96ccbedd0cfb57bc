//! Generates instances of a JSON Schema, for tool arguments and structured replies.

mod boundaries;
mod conjunction;
mod number;
mod string;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

pub use boundaries::list_boundary_arguments;

use boundaries::Boundary;
use conjunction::SchemaConjunction;

/// The work limit for one instance, in schemas visited and characters written.
const MAX_FUEL: usize = 100_000;
/// The maximum nesting depth of values, references and combinators.
const MAX_DEPTH: usize = 96;
/// The number of extra candidates to try when `uniqueItems` rejects some.
const EXTRA_ATTEMPTS: usize = 16;
/// The length of an array in a boundary instance, which is an instance with edge-case values (see [`Boundary`]).
const BOUNDARY_ITEM_COUNT: usize = 3;
/// The variation of an optional property in a boundary instance, so that its value is unlikely to be the default.
const OPTIONAL_VARIATION: usize = 37;

/// The part of `root` that `reference`, the value of a `$ref`, points to. A reference to another document gives `None`.
pub fn resolve_reference<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = reference.strip_prefix('#')?;
    // Many generators leave a `%` in a name unescaped.
    root.pointer(pointer).or_else(|| root.pointer(&percent_decode_str(pointer).decode_utf8().ok()?))
}

/// Builds a valid instance of `schema`.
///
/// - `fixed_fields` are top-level fields that are sent as written, even if the schema rejects them.
/// - Only required properties are filled, plus one optional property if the instance would otherwise have no
///   unconstrained string. A nullable property counts as optional, and is null.
/// - Each unconstrained string comes from `generate_text`, and keeps at least its first 10 characters.
/// - `variation` 0 gives the simplest value. Other values vary numbers and choices where the schema allows.
///
/// If the schema is unsatisfiable or exceeds the work limit, the result is an object with only `fixed_fields`.
pub fn generate_instance(
    schema: &Value,
    fixed_fields: &Map<String, Value>,
    variation: u64,
    generate_text: &mut dyn FnMut() -> String,
) -> Value {
    let mut builder = InstanceBuilder::new(schema, generate_text, None);
    let context = ValueContext { variation, fixed_fields: Some(fixed_fields) };
    let mut value = builder.generate_value(vec![schema], context);
    if builder.inserted_text_count == 0 {
        builder.should_fill_optional = true;
        value = builder.generate_value(vec![schema], context).or(value);
    }
    value.unwrap_or_else(|| Value::Object(fixed_fields.clone()))
}

/// The generation parameters that depend on a value's position instead of its schema.
#[derive(Clone, Copy)]
struct ValueContext<'a> {
    /// Selects among the valid values. 0 selects the simplest.
    variation: u64,
    /// The fields to send as written, present only at the top level.
    fixed_fields: Option<&'a Map<String, Value>>,
}

impl ValueContext<'_> {
    /// Returns the context of the child at `index`.
    fn create_child(self, index: usize) -> Self {
        Self { variation: self.variation.wrapping_add(index as u64), fixed_fields: None }
    }

    fn select_index(self, choice_count: usize) -> usize {
        (self.variation % choice_count.max(1) as u64) as usize
    }
}

/// A backtracking search for an instance. A method returns `None` if the current branch has no instance.
struct InstanceBuilder<'a> {
    root: &'a Value,
    generate_text: &'a mut dyn FnMut() -> String,
    /// The results of `generate_text` so far. Those from index `inserted_text_count` on came from abandoned
    /// branches, and are reused first.
    generated_texts: Vec<String>,
    /// The number of `generated_texts` that the current instance contains.
    inserted_text_count: usize,
    /// Whether to search the optional properties for an unconstrained string to hold a text.
    should_fill_optional: bool,
    /// The unusual values to generate, in place of the simplest.
    boundary: Option<Boundary>,
    /// The references being expanded. A recursive schema terminates because none is entered twice.
    open_references: Vec<&'a str>,
    depth: usize,
    /// The remaining work budget, which starts at `MAX_FUEL`.
    fuel: usize,
}

impl<'a> InstanceBuilder<'a> {
    fn new(
        root: &'a Value,
        generate_text: &'a mut dyn FnMut() -> String,
        boundary: Option<Boundary>,
    ) -> Self {
        Self {
            root,
            generate_text,
            generated_texts: Vec::new(),
            inserted_text_count: 0,
            should_fill_optional: false,
            boundary,
            open_references: Vec::new(),
            depth: 0,
            fuel: MAX_FUEL,
        }
    }

    /// Generates a value that satisfies all of `schemas`.
    fn generate_value(&mut self, schemas: Vec<&'a Value>, context: ValueContext<'a>) -> Option<Value> {
        self.try_expand(SchemaConjunction::default(), schemas, context)
    }

    /// Runs [`Self::expand`], and restores the search state if it fails.
    fn try_expand(
        &mut self,
        conjunction: SchemaConjunction<'a>,
        pending: Vec<&'a Value>,
        context: ValueContext<'a>,
    ) -> Option<Value> {
        self.consume_fuel(1)?;
        let (inserted_text_count, reference_count) = (self.inserted_text_count, self.open_references.len());
        self.depth += 1;
        let value = if self.depth <= MAX_DEPTH { self.expand(conjunction, pending, context) } else { None };
        self.depth -= 1;
        self.open_references.truncate(reference_count);
        if value.is_none() {
            self.inserted_text_count = inserted_text_count;
        }
        value
    }

    /// Adds the `pending` schemas to `conjunction`, then tries each branch of its next union.
    fn expand(
        &mut self,
        mut conjunction: SchemaConjunction<'a>,
        mut pending: Vec<&'a Value>,
        context: ValueContext<'a>,
    ) -> Option<Value> {
        let enclosing_reference_count = self.open_references.len();
        while let Some(schema) = pending.pop() {
            self.consume_fuel(1)?;
            pending.extend(conjunction.add(schema)?);
            if let Some(reference) = schema.get("$ref").and_then(Value::as_str) {
                self.consume_fuel((reference.len() + enclosing_reference_count) / 16)?;
                if self.open_references[..enclosing_reference_count].contains(&reference) {
                    return None;
                }
                self.open_references.push(reference);
                pending.extend(resolve_reference(self.root, reference));
            }
        }
        self.consume_fuel(conjunction.estimate_cost())?;
        let Some(union) = conjunction.take_union() else {
            return self.generate_for_conjunction(&conjunction, context);
        };
        let mut branches: Vec<_> = union.iter().collect();
        if branches.iter().all(|branch| branch.get("const").is_some()) {
            branches.rotate_left(context.select_index(union.len()));
        }
        branches.sort_by_key(|branch| branch["type"] == "null");
        branches.into_iter().find_map(|branch| {
            self.consume_fuel(conjunction.estimate_cost())?;
            self.try_expand(conjunction.clone(), vec![branch], context)
        })
    }

    fn generate_for_conjunction(
        &mut self,
        conjunction: &SchemaConjunction<'a>,
        context: ValueContext<'a>,
    ) -> Option<Value> {
        if let Some(choices) = conjunction.get_enum_values() {
            let choice = match self.boundary {
                Some(Boundary::Lowest) => choices.first()?,
                Some(Boundary::Highest) => choices.last()?,
                _ => choices.get(context.select_index(choices.len()))?,
            };
            self.consume_fuel(choice.to_string().len())?;
            return Some((*choice).clone());
        }
        let default_type = if context.fixed_fields.is_some() { "object" } else { "string" };
        conjunction.iter_types(default_type).find_map(|type_name| {
            let inserted_text_count = self.inserted_text_count;
            let value = match type_name {
                "object" => self.generate_object(conjunction, context),
                "array" => self.generate_array(conjunction, context),
                "string" => self.generate_string(conjunction, context).map(Value::String),
                "integer" | "number" => number::generate_number(
                    conjunction,
                    type_name == "integer",
                    context.variation,
                    self.boundary,
                ),
                "boolean" => Some(Value::Bool(
                    self.boundary
                        .map_or(context.select_index(2) == 0, |boundary| boundary == Boundary::Highest),
                )),
                _ => Some(Value::Null),
            };
            if value.is_none() {
                self.inserted_text_count = inserted_text_count;
            }
            value
        })
    }

    fn generate_object(
        &mut self,
        conjunction: &SchemaConjunction<'a>,
        context: ValueContext<'a>,
    ) -> Option<Value> {
        let mut fields = context.fixed_fields.cloned().unwrap_or_default();
        for name in conjunction.iter_required_names() {
            if !fields.contains_key(name) {
                self.consume_fuel(name.len())?;
                fields.insert(
                    name.to_owned(),
                    self.generate_required(conjunction.get_property_schemas(name), context.create_child(0))?,
                );
            }
        }
        let (min_count, max_count) = conjunction.get_count_bounds("minProperties", "maxProperties");
        if self.boundary.is_some() {
            for name in conjunction.iter_property_names() {
                if fields.len() < max_count
                    && !fields.contains_key(name)
                    && let Some(value) = self.generate_value(
                        conjunction.get_property_schemas(name),
                        context.create_child(OPTIONAL_VARIATION),
                    )
                {
                    fields.insert(name.to_owned(), value);
                }
            }
        }
        let mut declared_names = conjunction.iter_property_names();
        let mut key_indexes =
            0..if conjunction.is_dictionary() || min_count > 0 { min_count + EXTRA_ATTEMPTS } else { 0 };
        while fields.len() < min_count
            || (self.should_fill_optional && self.inserted_text_count == 0 && fields.len() < max_count)
        {
            let name = match declared_names.next() {
                Some(name) => Some(name.to_owned()),
                None => {
                    let Some(index) = key_indexes.next() else { break };
                    self.generate_key(conjunction, context.create_child(index))
                }
            };
            self.consume_fuel(1 + name.as_ref().map_or(0, String::len))?;
            let Some(name) = name.filter(|name| !fields.contains_key(name)) else { continue };
            let Some(value) =
                self.generate_value(conjunction.get_property_schemas(&name), context.create_child(0))
            else {
                continue;
            };
            if fields.len() < min_count || self.inserted_text_count > 0 {
                fields.insert(name, value);
            }
        }
        (fields.len() >= min_count).then_some(Value::Object(fields))
    }

    /// Generates a required property. Strict schemas express an optional property as a required nullable one.
    fn generate_required(&mut self, schemas: Vec<&'a Value>, context: ValueContext<'a>) -> Option<Value> {
        if schemas.is_empty() || !schemas.iter().all(|schema| conjunction::is_nullable(schema)) {
            return self.generate_value(schemas, context);
        }
        if self.boundary.is_some() {
            return self
                .generate_value(schemas, context.create_child(OPTIONAL_VARIATION))
                .or(Some(Value::Null));
        }
        let value = (self.should_fill_optional && self.inserted_text_count == 0)
            .then(|| self.generate_value(schemas, context));
        Some(value.flatten().filter(|_| self.inserted_text_count > 0).unwrap_or(Value::Null))
    }

    /// Generates a dictionary key. It holds no generated text, because applications often validate keys.
    fn generate_key(
        &mut self,
        conjunction: &SchemaConjunction<'a>,
        context: ValueContext<'a>,
    ) -> Option<String> {
        let pattern = conjunction
            .find_value("patternProperties")
            .and_then(|patterns| patterns.as_object()?.keys().next());
        if let Some(pattern) = pattern {
            return string::generate_match(pattern, 1, context.variation, &mut self.fuel);
        }
        let inserted_text_count = self.inserted_text_count;
        let key = self.generate_value(conjunction.iter_values("propertyNames").collect(), context)?;
        let key = key.as_str()?;
        if std::mem::replace(&mut self.inserted_text_count, inserted_text_count) == inserted_text_count {
            return Some(key.to_owned());
        }
        let name_schema = conjunction.find_value("propertyNames");
        let min_length = name_schema.and_then(|schema| schema["minLength"].as_u64()).unwrap_or(0);
        Some(string::pad_to_length(format!("key{}", context.variation), min_length as usize))
    }

    fn generate_array(
        &mut self,
        conjunction: &SchemaConjunction<'a>,
        context: ValueContext<'a>,
    ) -> Option<Value> {
        let (min_count, max_count) = conjunction.get_count_bounds("minItems", "maxItems");
        let requires_unique_items = conjunction.iter_values("uniqueItems").any(|value| value == true);
        let preferred_count = match conjunction.get_tuple_length() {
            0 if self.boundary.is_some() => BOUNDARY_ITEM_COUNT,
            tuple_length => tuple_length.max(1),
        };
        let target_count = min_count.max(preferred_count).min(max_count);
        let mut items = Vec::new();
        for index in 0..target_count + EXTRA_ATTEMPTS {
            if items.len() == target_count {
                break;
            }
            let Some(item) =
                self.generate_value(conjunction.get_item_schemas(items.len()), context.create_child(index))
            else {
                break;
            };
            self.consume_fuel(if requires_unique_items { items.len() } else { 0 })?;
            if !requires_unique_items || !items.contains(&item) {
                items.push(item);
            }
        }
        (items.len() >= min_count).then_some(Value::Array(items))
    }

    fn generate_string(
        &mut self,
        conjunction: &SchemaConjunction<'a>,
        context: ValueContext<'a>,
    ) -> Option<String> {
        let (min_length, max_length) = conjunction.get_count_bounds("minLength", "maxLength");
        self.consume_fuel(min_length)?;
        if min_length > max_length {
            return None;
        }
        if !string::is_unconstrained(conjunction, max_length) {
            return string::generate_constrained(
                conjunction,
                min_length,
                max_length,
                context.variation,
                &mut self.fuel,
            );
        }
        if self.inserted_text_count == self.generated_texts.len() {
            self.generated_texts.push((self.generate_text)());
        }
        self.inserted_text_count += 1;
        Some(string::pad_to_length(
            self.generated_texts[self.inserted_text_count - 1].chars().take(max_length).collect(),
            min_length,
        ))
    }

    fn consume_fuel(&mut self, amount: usize) -> Option<()> {
        consume_fuel(&mut self.fuel, amount)
    }
}

/// Subtracts `amount` from `fuel`. Returns `None` once it is exhausted, which ends the whole search.
fn consume_fuel(fuel: &mut usize, amount: usize) -> Option<()> {
    *fuel = fuel.saturating_sub(amount);
    (*fuel > 0).then_some(())
}
