//! Live cubes: the rows of each write are applied to a delta, and later compacted into the segments.

mod deltas;
mod differential;
mod dumps;
mod writers;
