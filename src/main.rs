#![no_main]

#[path = "sys/entry.rs"]
mod entry;
#[cfg(debug_assertions)]
#[path = "sys/no_alloc.rs"]
mod no_alloc;
