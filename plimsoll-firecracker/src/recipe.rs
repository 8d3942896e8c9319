use std::path::PathBuf;

use plimsoll_core::Image;

/// What a guest is made of.
#[derive(Clone, Debug)]
pub struct GuestRecipe {
    pub(crate) image: Image,
    pub(crate) kernel: PathBuf,
    pub(crate) modules: Option<PathBuf>,
    pub(crate) boot_arguments: String,
}

impl GuestRecipe {
    /// `image` runs when a request names none. `kernel` is a distribution's bzImage, or a `vmlinux`.
    pub fn new(image: Image, kernel: impl Into<PathBuf>) -> GuestRecipe {
        GuestRecipe { image, kernel: kernel.into(), modules: None, boot_arguments: String::new() }
    }

    /// The kernel's modules. The default is `lib/modules/RELEASE` beside the kernel's `boot` folder.
    #[must_use]
    pub fn modules(self, folder: impl Into<PathBuf>) -> GuestRecipe {
        GuestRecipe { modules: Some(folder.into()), ..self }
    }

    /// More words for the guest kernel's command line.
    #[must_use]
    pub fn boot_arguments(self, words: impl Into<String>) -> GuestRecipe {
        GuestRecipe { boot_arguments: words.into(), ..self }
    }
}
