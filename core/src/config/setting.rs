//! How one value of the config is read from TOML and written back.

use std::{fmt::Display, ops::RangeInclusive};

use toml::Value;

use crate::{ActionSpace, ChannelOrder, EnvName, FrameShape, MAX_ACTIONS, MAX_SIDE, Neighborhood};

/// A value of the config. An error completes the sentence "KEY = VALUE ...".
pub trait Setting: Sized {
    fn read(value: &Value) -> Result<Self, String>;
    fn write(&self) -> Value;
}

/// A key of the config, with its type erased.
pub trait Field {
    fn set(&mut self, value: &Value) -> Result<(), String>;
    fn get(&self) -> Value;
}

pub struct Checked<'a, T, F>(pub &'a mut T, pub F);

impl<T: Setting, F: Fn(&T) -> Result<(), String>> Field for Checked<'_, T, F> {
    fn set(&mut self, value: &Value) -> Result<(), String> {
        let new = T::read(value)?;
        self.1(&new)?;
        *self.0 = new;
        Ok(())
    }

    fn get(&self) -> Value {
        self.0.write()
    }
}

pub fn within<T: PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&T) -> Result<(), String> {
    move |value| match range.contains(value) {
        true => Ok(()),
        false => Err(format!("must be from {} to {}", range.start(), range.end())),
    }
}

pub fn any<T>(_: &T) -> Result<(), String> {
    Ok(())
}

/// Called with each key's section, name, description and value.
pub type Visitor<'a> = &'a mut dyn FnMut(&'static str, &'static str, &'static str, &mut dyn Field);

/// Declares a section's keys once: description, type, default and check.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident in $table:literal {
        $(#[doc = $doc:literal] $key:ident: $type:ty = $default:expr, $check:expr;)*
    } $(with { $($child:ident: $section:ty,)* })?) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $(#[doc = $doc] pub $key: $type,)*
            $($(pub $child: $section,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* $($($child: Default::default(),)*)? }
            }
        }

        impl $name {
            pub(super) fn visit(&mut self, visitor: Visitor) {
                $(visitor($table, stringify!($key), $doc.trim(), &mut Checked(&mut self.$key, $check));)*
                $($(self.$child.visit(visitor);)*)?
            }
        }
    };
}
pub(super) use section;

/// Makes an enum a setting that is one of some words, in any letter case.
macro_rules! words {
    ($type:ty { $($word:literal => $variant:ident,)* }) => {
        impl Setting for $type {
            fn read(value: &toml::Value) -> Result<Self, String> {
                match value.as_str().map(str::to_ascii_lowercase).as_deref() {
                    $(Some($word) => Ok(Self::$variant),)*
                    _ => Err(format!("must be one of: {}", [$($word),*].join(", "))),
                }
            }

            fn write(&self) -> toml::Value {
                match self {
                    $(Self::$variant => $word.into(),)*
                }
            }
        }
    };
}
pub(super) use words;

impl Setting for u64 {
    fn read(value: &Value) -> Result<Self, String> {
        match *value {
            Value::Integer(n) if n >= 0 => Ok(n as u64),
            Value::Float(x) if x.fract() == 0.0 && (0.0..9e15).contains(&x) => Ok(x as u64),
            _ => Err("must be a whole number, 0 or more".into()),
        }
    }

    fn write(&self) -> Value {
        Value::Integer(*self as i64)
    }
}

impl Setting for i64 {
    fn read(value: &Value) -> Result<Self, String> {
        value.as_integer().ok_or_else(|| "must be a whole number".into())
    }

    fn write(&self) -> Value {
        Value::Integer(*self)
    }
}

impl Setting for usize {
    fn read(value: &Value) -> Result<Self, String> {
        u64::read(value).map(|n| n as usize)
    }

    fn write(&self) -> Value {
        (*self as u64).write()
    }
}

impl Setting for f64 {
    fn read(value: &Value) -> Result<Self, String> {
        match *value {
            Value::Integer(n) => Ok(n as f64),
            Value::Float(x) if x.is_finite() => Ok(x),
            _ => Err("must be a finite number".into()),
        }
    }

    fn write(&self) -> Value {
        Value::Float(*self)
    }
}

impl Setting for bool {
    fn read(value: &Value) -> Result<Self, String> {
        let word = || value.as_str()?.to_ascii_lowercase().parse().ok();
        value.as_bool().or_else(word).ok_or_else(|| "must be true or false".into())
    }

    fn write(&self) -> Value {
        Value::Boolean(*self)
    }
}

fn list<T: Setting, L: TryFrom<Vec<T>>>(value: &Value) -> Option<L> {
    value.as_array()?.iter().map(|item| T::read(item).ok()).collect::<Option<Vec<T>>>()?.try_into().ok()
}

fn array<T: Setting>(items: &[T]) -> Value {
    Value::Array(items.iter().map(Setting::write).collect())
}

impl Setting for [usize; 3] {
    fn read(value: &Value) -> Result<Self, String> {
        list(value).ok_or_else(|| "must be a list of three whole numbers".into())
    }

    fn write(&self) -> Value {
        array(self)
    }
}

impl Setting for [f64; 3] {
    fn read(value: &Value) -> Result<Self, String> {
        list(value).ok_or_else(|| "must be a list of three finite numbers".into())
    }

    fn write(&self) -> Value {
        array(self)
    }
}

/// One item alone is a list of one.
impl<T: Setting> Setting for Vec<T> {
    fn read(value: &Value) -> Result<Self, String> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(T::read);
        items.collect::<Result<_, _>>().map_err(|reason| format!("must be a list, and each entry {reason}"))
    }

    fn write(&self) -> Value {
        array(self)
    }
}

/// `None` is "auto".
impl<T: Setting> Setting for Option<T> {
    fn read(value: &Value) -> Result<Self, String> {
        match text(value).eq_ignore_ascii_case("auto") {
            true => Ok(None),
            false => T::read(value).map(Some).map_err(|reason| reason + ", or \"auto\""),
        }
    }

    fn write(&self) -> Value {
        self.as_ref().map_or("auto".into(), T::write)
    }
}

impl Setting for FrameShape {
    fn read(value: &Value) -> Result<Self, String> {
        let sides: Option<[usize; 2]> = usize::read(value).map(|side| [side; 2]).ok().or_else(|| list(value));
        match sides.filter(|sides| sides.iter().all(|side| (1..=MAX_SIDE).contains(side))) {
            Some([height, width]) => Ok(Self { height, width }),
            None => Err(format!("must be [height, width] or one number for both, from 1 to {MAX_SIDE}")),
        }
    }

    fn write(&self) -> Value {
        array(&[self.height, self.width])
    }
}

impl Setting for ActionSpace {
    fn read(value: &Value) -> Result<Self, String> {
        let bounds = |pair| list(pair).filter(|[low, high]: &[f64; 2]| low <= high);
        let (count, space) = match value.as_array() {
            Some(pairs) => (pairs.len(), pairs.iter().map(bounds).collect::<Option<_>>().map(Self::Box)),
            None => usize::read(value).map_or((0, None), |count| (count, Some(Self::Discrete(count)))),
        };
        let space = space.filter(|_| (1..=MAX_ACTIONS).contains(&count));
        space.ok_or_else(|| format!("must be a count or a list of [low, high], from 1 to {MAX_ACTIONS}"))
    }

    fn write(&self) -> Value {
        match self {
            Self::Discrete(count) => count.write(),
            Self::Box(bounds) => Value::Array(bounds.iter().map(|pair| array(pair)).collect()),
        }
    }
}

impl Setting for toml::Table {
    fn read(value: &Value) -> Result<Self, String> {
        value.as_table().cloned().ok_or_else(|| "must be a table, as in { size = 5 }".into())
    }

    fn write(&self) -> Value {
        self.clone().into()
    }
}

impl Setting for String {
    fn read(value: &Value) -> Result<Self, String> {
        Ok(text(value))
    }

    fn write(&self) -> Value {
        self.as_str().into()
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Setting for Neighborhood {
    fn read(value: &Value) -> Result<Self, String> {
        usize::read(value).map_or_else(|_| text(value), |side| side.to_string()).parse()
    }

    fn write(&self) -> Value {
        match self {
            Self::Local(side) => side.write(),
            Self::Global => "global".into(),
        }
    }
}

impl Setting for EnvName {
    fn read(value: &Value) -> Result<Self, String> {
        text(value).parse()
    }

    fn write(&self) -> Value {
        self.to_string().into()
    }
}

impl Setting for ChannelOrder {
    fn read(value: &Value) -> Result<Self, String> {
        text(value).parse()
    }

    fn write(&self) -> Value {
        self.to_string().into()
    }
}
