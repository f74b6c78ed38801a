//! The floating-point functions behind the methods of `f32` and `f64`, from the `libm` crate.
//!
//! These have their C names, since the compiler adds calls to them late. It brings the simplest
//! ones itself, such as `floor`, `sqrt` and `fmod`.

macro_rules! export {
    ($($double:ident $single:ident ($($argument:ident),+);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $double($($argument: f64),+) -> f64 {
            libm::$double($($argument),+)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $single($($argument: f32),+) -> f32 {
            libm::$single($($argument),+)
        }
    )*};
}

export! {
    acos acosf (x);
    acosh acoshf (x);
    asin asinf (x);
    asinh asinhf (x);
    atan atanf (x);
    atan2 atan2f (y, x);
    atanh atanhf (x);
    cos cosf (x);
    cosh coshf (x);
    erf erff (x);
    erfc erfcf (x);
    exp expf (x);
    exp10 exp10f (x);
    exp2 exp2f (x);
    expm1 expm1f (x);
    hypot hypotf (x, y);
    log logf (x);
    log10 log10f (x);
    log1p log1pf (x);
    log2 log2f (x);
    pow powf (x, y);
    sin sinf (x);
    sinh sinhf (x);
    tan tanf (x);
    tanh tanhf (x);
    tgamma tgammaf (x);
}

/// The compiler makes this call of `2f64.powi(n)`.
#[unsafe(no_mangle)]
extern "C" fn ldexp(x: f64, exponent: i32) -> f64 {
    libm::ldexp(x, exponent)
}

#[unsafe(no_mangle)]
extern "C" fn ldexpf(x: f32, exponent: i32) -> f32 {
    libm::ldexpf(x, exponent)
}

/// The compiler makes this call of a sine and a cosine of one angle.
///
/// # Safety
/// Both results are writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn sincos(x: f64, sine: *mut f64, cosine: *mut f64) {
    // SAFETY: the caller's promise.
    unsafe { (*sine, *cosine) = libm::sincos(x) };
}

/// # Safety
/// Both results are writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn sincosf(x: f32, sine: *mut f32, cosine: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { (*sine, *cosine) = libm::sincosf(x) };
}
