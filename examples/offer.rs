// Offers 40 tokens of keys, prints the ticket, and waits until they are pulled.
// It needs only the standard library. The declarations follow kvferry/c.h.
//
//   rustc --edition 2021 offer.rs -C link-args="$(pkg-config --libs kvferry)"
use std::ffi::{c_void, CStr};
use std::mem::{size_of, zeroed};
use std::os::raw::{c_char, c_int};

type Handle = u64;

#[repr(C)]
struct Error {
    code: i32,
    message: [c_char; 1020],
}

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Part {
    size: usize,
    name: *const u8,
    layers: *const Tensor,
    layer_count: usize,
    dtype: *const u8,
    layer_numbers: *const i32,
    first_head: i32,
    total_heads: i32,
    scales: *const f32,
    scales_per_layer: usize,
}

#[repr(C)]
struct PoolOptions {
    size: usize,
    model: *const u8,
    parts: *const Part,
    part_count: usize,
    rank: i32,
    ranks: i32,
    token_rank: i32,
    token_ranks: i32,
    token_block: i32,
    read_only: i32,
}

#[repr(C)]
struct OfferOptions {
    size: usize,
    pages: *const i64,
    page_count: usize,
    tokens: i64,
    first_token: i64,
    lease: f64,
    tag: *const u8,
    name: *const u8,
    label: *const u8,
    ready_layers: *const i32,
    ready_tokens: *const i64,
    stream: *mut c_void,
}

#[link(name = "kvferry_c")]
extern "C" {
    fn kvferry_agent_from_environment(agent: &mut Handle, error: &mut Error) -> c_int;
    fn kvferry_agent_close(agent: Handle, error: &mut Error) -> c_int;
    fn kvferry_pool_register(a: Handle, o: &PoolOptions, pool: &mut Handle, e: &mut Error) -> c_int;
    fn kvferry_pool_offer(p: Handle, o: &OfferOptions, offer: &mut Handle, e: &mut Error) -> c_int;
    fn kvferry_offer_ticket(offer: Handle, text: &mut [c_char; 512], error: &mut Error) -> c_int;
    fn kvferry_offer_wait(offer: Handle, timeout: f64, end: &mut i32, error: &mut Error) -> c_int;
}

unsafe fn text(chars: &[c_char]) -> String {
    CStr::from_ptr(chars.as_ptr()).to_string_lossy().into_owned()
}

unsafe fn checked(call: impl FnOnce(&mut Error) -> c_int) -> Result<(), String> {
    let mut error: Error = zeroed();
    match call(&mut error) {
        0 => Ok(()),
        _ => Err(text(&error.message)),
    }
}

unsafe fn offer_keys(agent: Handle, keys: &mut [f32]) -> Result<(), String> {
    let shape = [4, 16, 2, 8];
    let layer = Tensor {
        data: keys.as_mut_ptr().cast(),
        device: [1, 0], // kDLCPU
        ndim: 4,
        code: 2, // kDLFloat
        bits: 32,
        lanes: 1,
        shape: shape.as_ptr(),
        ..zeroed()
    };
    let part = Part {
        size: size_of::<Part>(),
        name: b"key\0".as_ptr(),
        layers: &layer,
        layer_count: 1,
        ..zeroed()
    };
    let described = PoolOptions {
        size: size_of::<PoolOptions>(),
        model: b"demo@1\0".as_ptr(),
        parts: &part,
        part_count: 1,
        ..zeroed()
    };
    let pages = [2, 0, 3];
    let request = OfferOptions {
        size: size_of::<OfferOptions>(),
        pages: pages.as_ptr(),
        page_count: pages.len(),
        tokens: 40,
        ..zeroed()
    };
    let (mut pool, mut offer, mut ticket, mut end) = (0, 0, [0; 512], 0);
    checked(|e| kvferry_pool_register(agent, &described, &mut pool, e))?;
    checked(|e| kvferry_pool_offer(pool, &request, &mut offer, e))?;
    checked(|e| kvferry_offer_ticket(offer, &mut ticket, e))?;
    println!("{}", text(&ticket));
    checked(|e| kvferry_offer_wait(offer, -1.0, &mut end, e))?;
    match end {
        0 => Ok(()),
        _ => Err("nobody pulled the offer".into()),
    }
}

fn main() -> Result<(), String> {
    let mut keys: Vec<f32> = (0..4 * 16 * 2 * 8).map(|i| i as f32).collect();
    let mut agent = 0;
    unsafe {
        checked(|e| kvferry_agent_from_environment(&mut agent, e))?;
        let result = offer_keys(agent, &mut keys);
        // Until this returns, the agent may still read the keys.
        checked(|e| kvferry_agent_close(agent, e))?;
        result
    }
}
