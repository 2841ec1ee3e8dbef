//! Builds a graph from expressions on its values.

use std::{cell::RefCell, collections::HashMap, ops};

use tch::Tensor;

use crate::onnx::{self, Attribute, Constant, Element, Node, Port, int, ints};

#[derive(Default)]
pub struct Graph {
    built: RefCell<onnx::Graph>,
    names: RefCell<Vec<String>>,
    /// Equal constants are stored once.
    constants: RefCell<HashMap<Constant, usize>>,
}

#[derive(Clone, Copy)]
pub struct Value<'g> {
    pub graph: &'g Graph,
    id: usize,
}

impl Graph {
    fn value(&self, name: Option<&str>) -> Value<'_> {
        let mut names = self.names.borrow_mut();
        let id = names.len();
        names.push(name.map_or_else(|| format!("v{id}"), String::from));
        Value { graph: self, id }
    }

    pub fn input<T: Element>(&self, name: &str, item: &[usize]) -> Value<'_> {
        self.built.borrow_mut().inputs.push(Port::batch_of::<T>(name, item));
        self.value(Some(name))
    }

    pub fn constant<T: Element>(&self, shape: &[i64], values: &[T]) -> Value<'_> {
        let bytes = bytemuck::cast_slice(values).into();
        let nameless = Constant { shape: shape.into(), kind: T::KIND, name: String::new(), bytes };
        let id = *self.constants.borrow_mut().entry(nameless).or_insert_with_key(|nameless| {
            let value = self.value(None);
            self.built.borrow_mut().constants.push(Constant { name: value.name(), ..nameless.clone() });
            value.id
        });
        Value { graph: self, id }
    }

    pub fn scalar<T: Element>(&self, value: T) -> Value<'_> {
        self.constant(&[], &[value])
    }

    pub fn list<T: Element>(&self, values: &[T]) -> Value<'_> {
        self.constant(&[values.len() as i64], values)
    }

    pub fn weight(&self, tensor: &Tensor) -> Value<'_> {
        self.constant::<f32>(&tensor.size(), &cil_torch::to_vec(&tensor.detach()))
    }

    fn node(&self, operator: &str, inputs: &[Value], attributes: &[Attribute], outputs: &[Value]) {
        let [inputs, outputs] = [inputs.iter().map(Value::name).collect(), outputs.iter().map(Value::name).collect()];
        self.built.borrow_mut().nodes.push(Node {
            inputs,
            outputs,
            operator: operator.into(),
            attributes: attributes.into(),
        });
    }

    pub fn finish(self, name: &str) -> onnx::Graph {
        onnx::Graph { name: name.into(), ..self.built.into_inner() }
    }
}

impl<'g> Value<'g> {
    fn name(&self) -> String {
        self.graph.names.borrow()[self.id].clone()
    }

    pub fn output<T: Element>(self, name: &str, item: &[usize]) {
        self.graph.node("Identity", &[self], &[], &[self.graph.value(Some(name))]);
        self.graph.built.borrow_mut().outputs.push(Port::batch_of::<T>(name, item));
    }

    /// An operator whose first input is this value.
    pub fn op(self, operator: &str, others: &[Self], attributes: &[Attribute]) -> Self {
        let result = self.graph.value(None);
        self.graph.node(operator, &[&[self], others].concat(), attributes, &[result]);
        result
    }

    pub fn apply(self, function: &str) -> Self {
        self.op(function, &[], &[])
    }

    pub fn cast<T: Element>(self) -> Self {
        self.op("Cast", &[], &[int("to", T::KIND.into())])
    }

    pub fn reshape(self, shape: &[i64]) -> Self {
        self.op("Reshape", &[self.graph.list(shape)], &[])
    }

    pub fn permute(self, axes: &[i64]) -> Self {
        self.op("Transpose", &[], &[ints("perm", axes)])
    }

    pub fn slice(self, axis: i64, range: ops::Range<i64>) -> Self {
        self.op("Slice", &[range.start, range.end, axis].map(|bound| self.graph.list(&[bound])), &[])
    }

    pub fn gather(self, axis: i64, indices: &[i64]) -> Self {
        self.op("Gather", &[self.graph.list(indices)], &[int("axis", axis)])
    }

    /// Keeps the axis, with a length of 1.
    pub fn sum(self, axis: i64) -> Self {
        self.op("ReduceSum", &[self.graph.list(&[axis])], &[])
    }

    pub fn matmul(self, right: Self) -> Self {
        self.op("MatMul", &[right], &[])
    }

    /// `below` where this `f64` value is negative, and minus that elsewhere.
    pub fn if_negative(self, below: Self) -> Self {
        self.op("Less", &[self.graph.scalar(0f64)], &[]).op("Where", &[below, below.apply("Neg")], &[])
    }

    /// The last axis, of this `length`, from the largest down, and where each came from.
    pub fn sort(self, length: i64) -> [Self; 2] {
        let results = [(); 2].map(|()| self.graph.value(None));
        self.graph.node("TopK", &[self, self.graph.list(&[length])], &[], &results);
        results
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl ops::$operator for Value<'_> {
            type Output = Self;

            fn $method(self, right: Self) -> Self {
                self.op(stringify!($operator), &[right], &[])
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
