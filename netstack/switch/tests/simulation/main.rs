//! The switch with frames in and frames out.

#![cfg(test)]

mod addresses;
mod bed;
mod cluster;
mod coalescing;
mod endings;
mod fast_path;
mod flows;
mod fragments;
mod frames;
mod hostile;
mod limits;
mod link_layer;
mod reference;
mod workers;
