//! The flags that say what a sandbox is.

use clap::Args;
use plimsoll::assure::Policy;
use plimsoll::options::SpecOptions;
use plimsoll::{Error, Result, Spec};

use crate::isolation::IsolationOptions;

#[derive(Args)]
pub(crate) struct SandboxOptions {
    #[command(flatten)]
    pub(crate) isolation: IsolationOptions,
    #[command(flatten)]
    spec: SpecOptions,
}

#[derive(Args)]
pub(crate) struct TemplateOption {
    /// Start Python once, import these modules, and give each sandbox a copy of it
    #[arg(long = "template", value_name = "MODULE", num_args = 0.., require_equals = true, value_delimiter = ',')]
    pub(crate) imports: Option<Vec<String>>,
}

impl SandboxOptions {
    pub(crate) fn spec(&self) -> Result<Spec> {
        if self.isolation.backends.is_cluster() && self.spec.image.is_some() {
            return Err(Error::invalid(
                "--image names an image of this host's store: give a cluster --kube-image, which it pulls itself",
            ));
        }
        SpecOptions { class: self.isolation.class.clone(), ..self.spec.clone() }.spec()
    }

    /// What the code is granted, for a model to read.
    pub(crate) fn terms(&self) -> Result<Vec<String>> {
        let mut terms = match (&self.isolation.policy, &self.isolation.class) {
            (Some(policy), Some(class)) => Policy::load(policy)?.class(class)?.terms().to_vec(),
            (Some(_), None) => {
                return Err(Error::invalid("under a policy, name a class with --class"));
            }
            _ => Vec::new(),
        };
        for (verb, paths) in
            [("reads", &self.spec.ro), ("writes", &self.spec.rw), ("cannot see", &self.spec.hide)]
        {
            terms.extend(
                paths
                    .iter()
                    .flat_map(std::path::absolute)
                    .map(|path| format!("{verb} {}", path.display())),
            );
        }
        terms.extend(self.spec.image.iter().map(|name| format!("runs the image {name}")));
        terms.extend(
            self.spec
                .python
                .iter()
                .flat_map(std::path::absolute)
                .map(|path| format!("runs {}", path.display())),
        );
        terms.extend(self.spec.allow_host.iter().map(|host| format!("reaches {host}")));
        terms.extend(self.spec.publish.iter().map(|mapping| format!("publishes {mapping}")));
        terms.extend(
            self.spec.writable_root.then(|| "can install software, as the user root".into()),
        );
        Ok(terms)
    }
}
