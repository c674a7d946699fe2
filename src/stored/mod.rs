//! The schema of tuning files and manifests.
//!
//! Every stored name is spelt out in a [`record!`] or a [`variants!`], so renaming something in the code changes no
//! file, and a new field or variant does not compile until it has a name. `dump/tests/samples` has a file of each version.

pub mod bundle;
mod file;
mod ir;
mod problem;
#[cfg(test)]
mod tests;
mod tuning;
mod values;

pub(crate) use serde_json::{Map, Value};

pub(crate) use self::file::{FileFormat, digest};
pub use self::problem::Problem;
pub(crate) use self::problem::with_descriptor;
pub use self::tuning::Tuning;

/// A value, or what is wrong with its stored form.
pub(crate) type Parsed<T> = Result<T, String>;

/// Something that has a form in a file.
pub(crate) trait Stored: Sized {
    fn store(&self) -> Value;

    fn restore(value: &Value) -> Parsed<Self>;
}

pub(crate) fn expected<T>(what: &str, found: &Value) -> Parsed<T> {
    Err(format!("expected {what}, found {found}"))
}

/// Stores a struct as an object: `record!(Type { field: "name", .. })`.
///
/// Fields in an `optional { .. }` after that are left out while they have their default.
macro_rules! record {
    ($type:ident { $($field:ident: $name:literal),* $(,)? } $(optional { $($extra:ident: $label:literal),* })?) => {
        impl $crate::stored::Stored for $type {
            fn store(&self) -> $crate::stored::Value {
                let $type { $($field,)* $($($extra),*)? } = self;
                let fields = [$(($name, $crate::stored::Stored::store($field))),*].into_iter();
                $($(let fields = fields.chain($crate::stored::unless_default($extra).map(|value| ($label, value)));)*)?
                fields.collect()
            }

            fn restore(value: &$crate::stored::Value) -> $crate::stored::Parsed<$type> {
                let object = $crate::stored::object(value, &[$($name,)* $($($label),*)?])?;
                Ok($type {
                    $($field: $crate::stored::field(object, $name)?,)*
                    $($($extra: $crate::stored::field_or_default(object, $label)?),*)?
                })
            }
        }
    };
}
pub(crate) use record;

/// Stores each of these tuple structs as its one field.
macro_rules! newtype {
    ($($type:ident),*) => {$(
        impl $crate::stored::Stored for $type {
            fn store(&self) -> $crate::stored::Value {
                $crate::stored::Stored::store(&self.0)
            }

            fn restore(value: &$crate::stored::Value) -> $crate::stored::Parsed<$type> {
                $crate::stored::Stored::restore(value).map($type)
            }
        }
    )*};
}
pub(crate) use newtype;

/// Stores an enum as `"name"` or `["name", fields..]`: `variants!(Type { "name" => Variant { field: binding }, .. })`.
macro_rules! variants {
    ($type:ident { $($name:literal => $variant:ident { $($field:tt: $binding:ident),* }),* $(,)? }) => {
        impl $crate::stored::Stored for $type {
            fn store(&self) -> $crate::stored::Value {
                $crate::stored::tagged(match self {
                    $($type::$variant { $($field: $binding),* } => {
                        vec![$name.into() $(, $crate::stored::Stored::store($binding))*]
                    })*
                })
            }

            fn restore(value: &$crate::stored::Value) -> $crate::stored::Parsed<$type> {
                match value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                    $([name $(, $binding)*] if name == $name => {
                        Ok($type::$variant { $($field: $crate::stored::Stored::restore($binding)?),* })
                    })*
                    _ => $crate::stored::expected(&[$($name),*].join(" or "), value),
                }
            }
        }
    };
}
pub(crate) use variants;

/// An object that has no fields but these.
pub(crate) fn object<'a>(value: &'a Value, names: &[&str]) -> Parsed<&'a Map<String, Value>> {
    let Some(object) = value.as_object() else { return expected("an object", value) };
    let unknown = object.keys().find(|name| !names.contains(&name.as_str()));
    unknown.map_or(Ok(object), |name| Err(format!("unknown field {name:?}")))
}

pub(crate) fn unless_default<T: Stored + Default + PartialEq>(field: &T) -> Option<Value> {
    (*field != T::default()).then(|| field.store())
}

pub(crate) fn field_or_default<T: Stored + Default>(object: &Map<String, Value>, name: &str) -> Parsed<T> {
    if object.contains_key(name) { field(object, name) } else { Ok(T::default()) }
}

pub(crate) fn field<T: Stored>(object: &Map<String, Value>, name: &str) -> Parsed<T> {
    let value = object.get(name).ok_or_else(|| "missing".to_owned());
    value.and_then(T::restore).map_err(|cause| format!("{name}: {cause}"))
}

/// A name and its fields, or the name alone.
pub(crate) fn tagged(mut items: Vec<Value>) -> Value {
    if items.len() == 1 { items.remove(0) } else { items.into() }
}
