//! Decodes a picture, and scales it down if it is too large. Only the decoder's process runs `fit`.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::codecs::gif::GifDecoder;
use image::{
    AnimationDecoder, DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits,
};
use serde::{Deserialize, Serialize};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

/// What the large models' APIs take, in a conversation with many pictures.
const MAX_SIDE: u32 = 2000;
/// What they take, once it is base64.
const MAX_BYTES: usize = 3_750_000;
/// Leaves room under the process's memory limit for a rotated copy and the decoder's own buffers.
const MAX_PIXEL_BYTES: u64 = 400 << 20;

#[derive(Deserialize, Serialize)]
pub(super) enum DecodeOutcome {
    Fits(Picture),
    Scaled { picture: Picture, from: [u32; 2], to: [u32; 2] },
    Damaged,
    TooCostly,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Picture {
    pub(super) media_type: String,
    pub(super) base64: String,
}

/// Goes by the first bytes, and decodes nothing.
pub(super) fn format(bytes: &[u8]) -> Option<ImageFormat> {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    image::guess_format(bytes).ok().filter(|format| matches!(format, Gif | Jpeg | Png | WebP))
}

pub(super) fn fit(bytes: &[u8]) -> DecodeOutcome {
    let Some(format) = format(bytes) else { return DecodeOutcome::Damaged };
    match try_fit(bytes, format) {
        Ok(outcome) => outcome,
        Err(ImageError::Limits(_)) => DecodeOutcome::TooCostly,
        Err(_) => DecodeOutcome::Damaged,
    }
}

fn try_fit(bytes: &[u8], format: ImageFormat) -> Result<DecodeOutcome, ImageError> {
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    if decoder.total_bytes() > MAX_PIXEL_BYTES {
        return Ok(DecodeOutcome::TooCostly);
    }
    if !is_complete(bytes, format)? {
        return Ok(DecodeOutcome::Damaged);
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    let longest = image.width().max(image.height());
    if image.width() == 0 || image.height() == 0 {
        return Ok(DecodeOutcome::Damaged);
    }
    if longest <= MAX_SIDE && bytes.len() <= MAX_BYTES {
        return Ok(DecodeOutcome::Fits(Picture::new(bytes, format)));
    }

    // The new file has no Exif data to say which way is up.
    image.apply_orientation(orientation);
    let format = if format == ImageFormat::Jpeg { format } else { ImageFormat::Png };
    let mut side = longest.min(MAX_SIDE);
    loop {
        let scaled = image.thumbnail(side, side);
        let mut file = Cursor::new(Vec::new());
        scaled.write_to(&mut file, format)?;
        if file.get_ref().len() <= MAX_BYTES {
            return Ok(DecodeOutcome::Scaled {
                picture: Picture::new(file.get_ref(), format),
                from: [image.width(), image.height()],
                to: [scaled.width(), scaled.height()],
            });
        }
        side = side * 3 / 4;
    }
}

/// The `image` crate stops after the first frame's pixels, and fills in what a JPEG lacks.
fn is_complete(bytes: &[u8], format: ImageFormat) -> Result<bool, ImageError> {
    Ok(match format {
        ImageFormat::Png => bytes.last_chunk::<8>().is_some_and(|end| end.starts_with(b"IEND")),
        ImageFormat::Jpeg => {
            let options = DecoderOptions::default().set_strict_mode(true);
            let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
            JpegDecoder::new_with_options(ZCursor::new(bytes), options).decode().is_ok()
        }
        ImageFormat::Gif => {
            let mut decoder = GifDecoder::new(Cursor::new(bytes))?;
            decoder.set_limits(Limits::default())?;
            decoder.into_frames().try_for_each(|frame| frame.map(drop))?;
            true
        }
        _ => true,
    })
}

impl Picture {
    fn new(bytes: &[u8], format: ImageFormat) -> Picture {
        Picture { media_type: format.to_mime_type().into(), base64: STANDARD.encode(bytes) }
    }
}
