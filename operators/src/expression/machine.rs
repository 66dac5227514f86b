//! Runs recurrences: expressions that give each variable's value after a row from the values before it.
//!
//! Each row waits for the one before, so what counts is how soon one result reaches the next operation.
//! The machine therefore keeps its latest result in an accumulator. Everything else lies in one array, which
//! has a short column for each variable, input, constant and intermediate result.

use std::ops::Range;

use bytemuck::cast_slice;

use super::arithmetic::{greater, greatest, least, lesser, row_value};
use super::row::{Function, Operator, RowForm, for_nan};

/// The rows that its memory holds.
pub(crate) const ROWS: usize = 256;
/// A column begins with a place for the value before its first row.
const STRIDE: usize = ROWS + 8;

/// What an instruction does with the accumulator and its operand. The reversed ones take the operand first.
#[derive(Clone, Copy)]
enum Code {
    Load,
    Add,
    Subtract,
    SubtractReversed,
    Multiply,
    Divide,
    DivideReversed,
    Least,
    LeastReversed,
    Greatest,
    GreatestReversed,
    /// The instruction's operand is the position of a call.
    Call,
}

impl Code {
    /// For an accumulator that holds the first operand, and for one that holds the second.
    fn of(operator: Operator) -> [Self; 2] {
        match operator {
            Operator::Add => [Self::Add; 2],
            Operator::Subtract => [Self::Subtract, Self::SubtractReversed],
            Operator::Multiply => [Self::Multiply; 2],
            Operator::Divide => [Self::Divide, Self::DivideReversed],
            Operator::Least => [Self::Least, Self::LeastReversed],
            Operator::Greatest => [Self::Greatest, Self::GreatestReversed],
        }
    }
}

/// Its result goes to the accumulator and to `target`. Addresses are those for row 0.
#[derive(Clone, Copy)]
struct Instruction {
    code: Code,
    operand: usize,
    target: usize,
}

/// A function, and the addresses of its operands.
type Call = (Function, [usize; 3]);

/// Compiles an expression once for each code that an instruction may have.
macro_rules! with_constant_code {
    ($instruction:ident => $body:expr) => {
        with_constant_code!($instruction => $body; Add Subtract SubtractReversed Multiply Divide DivideReversed
            Least LeastReversed Greatest GreatestReversed)
    };
    ($instruction:ident => $body:expr; $($code:ident)*) => {
        match $instruction.code {
            $(Code::$code => {
                let $instruction = Instruction { code: Code::$code, ..$instruction };
                $body
            })*
            Code::Load | Code::Call => $body,
        }
    };
}

/// The columns of its schema are the variables, and then the inputs.
pub(crate) struct Program {
    instructions: Vec<Instruction>,
    calls: Vec<Call>,
    /// The addresses of the constants, with their bits.
    constants: Vec<(usize, u64)>,
    variables: usize,
    columns: usize,
}

/// The address of a column's first row.
fn address(column: usize) -> usize {
    column * STRIDE + 1
}

impl Program {
    /// There is one of `updates` for each variable, and at least one.
    pub(crate) fn new(updates: &[RowForm], inputs: usize) -> Self {
        let variables = updates.len();
        let mut program = Self {
            instructions: Vec::new(),
            calls: Vec::new(),
            constants: Vec::new(),
            variables,
            columns: variables + inputs,
        };
        for (variable, update) in updates.iter().enumerate() {
            let result = program.compile(update);
            match program.instructions.last_mut() {
                Some(last) if last.target == result => last.target = address(variable),
                _ => program.instructions.push(Instruction {
                    code: Code::Load,
                    operand: result,
                    target: address(variable),
                }),
            }
        }
        program
    }

    /// The address of what the accumulator holds. A row begins with the last variable's value before it.
    fn held(&self) -> usize {
        self.instructions.last().map_or(address(self.variables - 1) - 1, |last| last.target)
    }

    fn new_column(&mut self) -> usize {
        self.columns += 1;
        address(self.columns - 1)
    }

    fn push(&mut self, code: Code, operand: usize) -> usize {
        let target = self.new_column();
        self.instructions.push(Instruction { code, operand, target });
        target
    }

    /// Returns the address of the form's value.
    fn compile(&mut self, form: &RowForm) -> usize {
        match form {
            RowForm::Constant(bits) => {
                let column = self.new_column();
                self.constants.push((column, *bits));
                column
            }
            RowForm::Column(column) => address(*column) - usize::from(*column < self.variables),
            RowForm::Operation(operator, operands) => {
                let [a, b] = [self.compile(&operands[0]), self.compile(&operands[1])];
                let [code, reversed] = Code::of(*operator);
                if self.held() == b {
                    return self.push(reversed, a);
                }
                if self.held() != a {
                    self.push(Code::Load, a);
                }
                self.push(code, b)
            }
            RowForm::Call(function, operands) => {
                let mut addresses = [0; 3];
                addresses
                    .iter_mut()
                    .zip(operands.iter())
                    .for_each(|(address, form)| *address = self.compile(form));
                self.calls.push((function.clone(), addresses));
                self.push(Code::Call, self.calls.len() - 1)
            }
        }
    }
}

/// A program with its memory. That holds the bits of all values as floats, as a [`Function`] takes them.
pub(crate) struct Machine<'a> {
    program: &'a Program,
    memory: Vec<f64>,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(program: &'a Program) -> Self {
        let mut memory = vec![0.0; program.columns * STRIDE];
        program
            .constants
            .iter()
            .for_each(|&(address, bits)| memory[address..][..ROWS].fill(f64::from_bits(bits)));
        Self { program, memory }
    }

    /// Sets an input's values, for at most [`ROWS`] rows.
    pub(crate) fn load(&mut self, input: usize, values: &[u64]) {
        self.memory[address(self.program.variables + input)..][..values.len()]
            .copy_from_slice(cast_slice(values));
    }

    /// Sets a variable's value before a row.
    #[inline]
    pub(crate) fn set(&mut self, variable: usize, row: usize, bits: u64) {
        self.memory[address(variable) + row - 1] = f64::from_bits(bits);
    }

    /// A variable's values after some rows.
    #[inline]
    pub(crate) fn values(&self, variable: usize, rows: Range<usize>) -> &[u64] {
        cast_slice(&self.memory[address(variable)..][rows])
    }

    /// Goes through some rows until one is unusual, and returns where it has stopped.
    #[inline]
    pub(crate) fn run(&mut self, rows: Range<usize>) -> usize {
        match &self.program.instructions[..] {
            &[only] if rows.len() > 1 => self.run_one(only, rows),
            &[first, second] if rows.len() > 1 => self.run_two(first, second, rows),
            all => self.interpret(None, None, all, rows),
        }
    }

    #[inline(never)]
    fn run_one(&mut self, only: Instruction, rows: Range<usize>) -> usize {
        with_constant_code!(only => self.interpret(Some(only), None, &[], rows))
    }

    /// Choosing an operation takes longer than doing it, so the shortest programs get loops of their own.
    /// Those are the usual ones: a moving average, a queue, interest on a balance.
    #[inline(never)]
    fn run_two(&mut self, first: Instruction, second: Instruction, rows: Range<usize>) -> usize {
        with_constant_code!(first => with_constant_code!(second => self.interpret(Some(first), Some(second), &[], rows)))
    }

    /// Runs `first`, `second` and `others` on each row. The first two are apart so that the compiler sees it
    /// when their codes are constants.
    #[inline(always)]
    fn interpret(
        &mut self,
        first: Option<Instruction>,
        second: Option<Instruction>,
        others: &[Instruction],
        rows: Range<usize>,
    ) -> usize {
        let Program { calls, variables, .. } = self.program;
        let memory = self.memory.as_mut_slice();
        let mut accumulator = memory[address(variables - 1) + rows.start - 1];
        for row in rows.clone() {
            if let Some(first) = first
                && !first.execute(&mut accumulator, memory, calls, row)
            {
                return row;
            }
            if let Some(second) = second
                && !second.execute(&mut accumulator, memory, calls, row)
            {
                return row;
            }
            for instruction in others {
                if !instruction.execute(&mut accumulator, memory, calls, row) {
                    return row;
                }
            }
        }
        rows.end
    }
}

impl Instruction {
    /// Returns whether the result is a usual one.
    #[inline(always)]
    fn execute(self, accumulator: &mut f64, memory: &mut [f64], calls: &[Call], row: usize) -> bool {
        let held = *accumulator;
        let operand = || memory[self.operand + row];
        *accumulator = match self.code {
            Code::Load => operand(),
            Code::Add => row_value(held + operand()),
            Code::Subtract => row_value(held - operand()),
            Code::SubtractReversed => row_value(operand() - held),
            Code::Multiply => row_value(held * operand()),
            Code::Divide => row_value(held / operand()),
            Code::DivideReversed => row_value(operand() / held),
            Code::Least => extreme(lesser, least, held, operand()),
            Code::LeastReversed => extreme(lesser, least, operand(), held),
            Code::Greatest => extreme(greater, greatest, held, operand()),
            Code::GreatestReversed => extreme(greater, greatest, operand(), held),
            Code::Call => {
                let (function, operands) = &calls[self.operand];
                let [a, b, c] = operands.map(|at| memory[at + row]);
                let Some(value) = function(a, b, c) else { return false };
                value
            }
        };
        memory[self.target + row] = *accumulator;
        true
    }
}

#[inline(always)]
fn extreme(of_numbers: impl Fn(f64, f64) -> f64, of_any: impl Fn(f64, f64) -> f64, a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { for_nan(move || of_any(a, b)) } else { of_numbers(a, b) }
}
