//! The JSON that files have for serde's values. It differs from `serde_json`'s own in three ways:
//!
//! - A variant is `"name"`, or `["name", fields..]` with its fields in the order declared.
//! - An `f32` is a string, since JSON's numbers have no infinities and readers round them differently.
//! - An unknown field is always refused.

use kernelsmith_codegen::Expr;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, EnumAccess, Error as _, IntoDeserializer, Unexpected, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_content::{Data, Number, Value as Content};
use serde_json::{Error, Value};

pub(super) fn write(value: &impl Serialize) -> Value {
    to_json(serde_content::Serializer::new().serialize(value).expect("derived serialisers do not fail"))
}

/// An error starts with the path of the field that caused it.
pub(super) fn read<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, serde_path_to_error::Error<Error>> {
    serde_path_to_error::deserialize(Reader(value))
}

fn to_json(content: Content<'static>) -> Value {
    match content {
        Content::Number(Number::F32(number)) => Expr::from(number).to_string().into(),
        Content::Seq(items) | Content::Tuple(items) => items.into_iter().map(to_json).collect(),
        Content::Option(Some(value)) => to_json(*value),
        Content::Struct(record) => match record.data {
            Data::Struct { fields } => fields.into_iter().map(|(name, field)| (name, to_json(field))).collect(),
            Data::NewType { value } => to_json(value),
            Data::Tuple { values } => to_json(Content::Tuple(values)),
            Data::Unit => Value::Null,
        },
        Content::Enum(chosen) => {
            let fields = match chosen.data {
                Data::Struct { fields } => fields.into_iter().map(|(_, field)| field).collect(),
                Data::NewType { value } => vec![value],
                Data::Tuple { values } => values,
                Data::Unit => return chosen.variant.into(),
            };
            std::iter::once(Value::from(chosen.variant)).chain(fields.into_iter().map(to_json)).collect()
        }
        plain => serde_json::json!(plain),
    }
}

struct Reader<'a>(&'a Value);

struct Variant<'a> {
    name: &'a Value,
    fields: &'a [Value],
}

fn list(items: &[Value]) -> SeqDeserializer<impl Iterator<Item = Reader<'_>>, Error> {
    SeqDeserializer::new(items.iter().map(Reader))
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => list(items).deserialize_any(visitor),
            Value::Object(fields) => {
                let fields = fields.iter().map(|(name, field)| (name.as_str(), Reader(field)));
                MapDeserializer::new(fields).deserialize_any(visitor)
            }
            plain => plain.deserialize_any(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = <&str>::deserialize(self.0)?;
        let number = text.parse().ok().as_ref().and_then(Expr::constant);
        visitor.visit_f32(number.ok_or_else(|| Error::invalid_value(Unexpected::Str(text), &"a number"))?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        let (name, fields) = self.0.as_array().and_then(|items| items.split_first()).unwrap_or((self.0, &[]));
        visitor.visit_enum(Variant { name, fields })
    }

    /// This is how derived code passes over a field that it does not know.
    fn deserialize_ignored_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("unknown field"))
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct identifier
    }
}

impl<'a> IntoDeserializer<'a, Error> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> EnumAccess<'a> for Variant<'a> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(self.name)?, self))
    }
}

impl<'a> VariantAccess<'a> for Variant<'a> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        list(self.fields).end()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, Error> {
        let [field] = self.fields else { return Err(Error::invalid_length(self.fields.len(), &"one field")) };
        seed.deserialize(Reader(field))
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        list(self.fields).deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'a>>(self, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        list(self.fields).deserialize_any(visitor)
    }
}
