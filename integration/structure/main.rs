//! Rules about the source itself. These tests need the checkout and cargo.

mod layers;
mod permit;
