//! How a value's vectors are stored and compared.
//!
//! Each is stored as 16-bit integers, after the 32-bit float that scales them to a vector of length 1. That is half the
//! bytes for a search to read, and moves a cosine by less than 0.0001. All numbers are little-endian.

const SCALE_BYTES: usize = size_of::<f32>();
/// How many sums are kept apart, so that the compiler can use vector instructions.
const LANES: usize = 16;

/// A query, scaled to length 1.
pub(crate) struct UnitVector(Vec<f32>);

pub(crate) fn encode_vectors(vectors: &[Vec<f32>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for vector in vectors {
        let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, number| largest.max(number.abs()));
        let integers = Vec::from_iter(vector.iter().map(|it| (it / largest * f32::from(i16::MAX)).round() as i16));
        let scale = inverse_length(integers.iter().copied().map(f64::from)) as f32;
        bytes.extend(scale.to_le_bytes());
        bytes.extend(integers.iter().flat_map(|integer| integer.to_le_bytes()));
    }
    bytes
}

impl UnitVector {
    pub fn new(vector: &[f32]) -> Self {
        let scale = inverse_length(vector.iter().copied().map(f64::from));
        Self(vector.iter().map(|number| (f64::from(*number) * scale) as f32).collect())
    }

    pub fn dims(&self) -> usize {
        self.0.len()
    }

    /// The greatest cosine of this and one of the `stored` vectors, which are of its length.
    pub fn best_cosine(&self, stored: &[u8]) -> f32 {
        let mut best = -1.0_f32;
        for vector in stored.chunks_exact(SCALE_BYTES + self.dims() * size_of::<i16>()) {
            let (scale, integers) = vector.split_first_chunk().expect("the chunk begins with a scale");
            best = best.max(f32::from_le_bytes(*scale) * self.dot(integers.as_chunks().0));
        }
        best.min(1.0)
    }

    fn dot(&self, integers: &[[u8; 2]]) -> f32 {
        let product = |number: f32, integer: [u8; 2]| number * f32::from(i16::from_le_bytes(integer));
        let (number_blocks, last_numbers) = self.0.as_chunks::<LANES>();
        let (integer_blocks, last_integers) = integers.as_chunks::<LANES>();
        let mut sums = [0.0; LANES];
        for (numbers, integers) in number_blocks.iter().zip(integer_blocks) {
            for lane in 0..LANES {
                sums[lane] += product(numbers[lane], integers[lane]);
            }
        }
        let rest = last_numbers.iter().zip(last_integers).map(|(number, integer)| product(*number, *integer));
        sums.into_iter().chain(rest).sum()
    }
}

/// Zero for a vector of zeros, whose cosine with any other is then zero too.
fn inverse_length(vector: impl Iterator<Item = f64>) -> f64 {
    let length = vector.map(|number| number * number).sum::<f64>().sqrt();
    if length > 0.0 { length.recip() } else { 0.0 }
}
