//! Works through a benchdnn command line, left to right.

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::Instant;

use crate::base::limits::MAX_CASES;
use crate::base::stop::{Fault, Result, Stop, bad_option, malformed};
use crate::drivers::{Case, DRIVERS, Driver};
use crate::output::Log;
use crate::run::options::{Mode, Options};
use crate::run::{Job, Outcome, Visitor};
use crate::syntax::filters::Filters;
use crate::syntax::input::Input;
use crate::syntax::settings::{Choice, Settings};
use crate::syntax::token::Token;

pub struct Session<'a> {
    input: Input,
    options: Options,
    driver: Option<(&'static Driver, Settings)>,
    /// Takes each problem, whatever the mode.
    visitor: Option<RefCell<&'a mut Visitor<'a>>>,
    log: Log,
}

/// Hands each problem to `visitor`. It is a failure if there is none, or if any is skipped.
pub fn visit<'a>(arguments: Vec<String>, visitor: &'a mut Visitor<'a>) -> Result<(), ExitCode> {
    let status = Session::new(arguments, Some(visitor)).run();
    if status == ExitCode::SUCCESS { Ok(()) } else { Err(status) }
}

impl<'a> Session<'a> {
    pub fn new(arguments: Vec<String>, visitor: Option<&'a mut Visitor<'a>>) -> Self {
        Self {
            input: Input::new(arguments),
            options: Options::default(),
            driver: None,
            visitor: visitor.map(RefCell::new),
            log: Log::default(),
        }
    }

    pub fn run(mut self) -> ExitCode {
        let (start, mut unused_option) = (Instant::now(), None);
        while let Some(token) = self.input.next() {
            if let Err(stop) = self.take(&token.text) {
                return complain(&token, stop);
            }
            unused_option = Some(token.text).filter(|text| text.starts_with('-'));
        }
        if self.driver.is_none() {
            eprintln!("error: {}", no_driver());
            return ExitCode::FAILURE;
        }
        if let Some(option) = unused_option {
            eprintln!("warning: no problem follows {option}; options apply only to the problems after them");
        } else if self.log.tests == 0 {
            eprintln!("warning: no problem was given, or none matched");
        }
        if self.visitor.is_none() {
            self.log.summarise(&self.options, start);
        }
        let is_incomplete = self.visitor.is_some() && (self.log.skipped > 0 || self.log.tests == 0);
        ExitCode::from(u8::from(is_incomplete || !self.log.failures.is_empty()))
    }

    fn take(&mut self, token: &str) -> Result<()> {
        if !token.starts_with('-') {
            return self.run_problem(token);
        }
        if let Some(level) = token.strip_prefix("-v") {
            return self.options.set("verbose", level).map(drop);
        }
        let option = token.strip_prefix("--").unwrap_or(token);
        if let Some(driver) = DRIVERS.iter().find(|driver| driver.name == option) {
            return self.reset(driver);
        }
        if let Some(text) = option.strip_prefix("perf-template=") {
            return self.log.set_template(text);
        }
        if let Some((name, value)) = option.split_once('=')
            && self.options.set(name, value)?
        {
            return Ok(());
        }
        let Some((driver, settings)) = &mut self.driver else { return Err(malformed(token, no_driver())) };
        let driver = *driver;
        let (piece, message) = match option.split_once('=') {
            None if option == "reset" => return self.reset(driver),
            Some(("batch", file)) => return self.input.splice(file, driver.name),
            Some((name, list)) if settings.set(if name == "bia_dt" { "bia-dt" } else { name }, list)? => return Ok(()),
            Some((name, _)) => (name, format!("--{} has no such option; see `kernelsmith --help`", driver.name)),
            None => (token, "unknown option; a value follows an equals sign, as in --mode=P".into()),
        };
        Err(bad_option(piece, message))
    }

    fn reset(&mut self, driver: &'static Driver) -> Result<()> {
        let mut settings = Settings::new(driver.settings);
        if self.visitor.is_some() {
            settings.set("alg", "AUTO")?;
        }
        if self.driver.replace((driver, settings)).is_some() {
            self.options.filters = Filters::default();
        }
        Ok(())
    }

    fn run_problem(&mut self, text: &str) -> Result<()> {
        let Self { options, log, visitor, .. } = self;
        let Some((driver, settings)) = &self.driver else { return Err(malformed(text, no_driver())) };
        let cases = settings.combinations().saturating_mul(options.environment.combinations());
        if cases.saturating_mul(options.repeats) > MAX_CASES {
            return Err(malformed(text, format!("option lists and repeats make more than {MAX_CASES} cases of this")));
        }
        let environments: Vec<_> = options.environment.choices().collect();
        for (environment, choice) in environments.iter().flat_map(|one| std::iter::repeat(one).zip(settings.choices()))
        {
            let problem = &*(driver.parse)(text, &choice)?;
            let descriptor = problem.descriptor(options.canonical) + problem.name();
            let reproducer = format!("{} {descriptor}", arguments(driver, options, environment, &choice));
            if options.filters.excludes(&reproducer) {
                continue;
            }
            let case = Case { driver, problem, choice: &choice, descriptor, reproducer };
            let job = Job { options, reproducer: &case.reproducer, visitor: visitor.as_ref() };
            for _ in 0..options.repeats {
                let start = Instant::now();
                let outcome = if log.tests < options.start {
                    Err(Stop::Skipped("before --start".into()))
                } else if options.mode == Mode::List && visitor.is_none() {
                    Ok(Outcome::Listed)
                } else {
                    let supported = options.filters.check().and(environment.check()).and(choice.check());
                    supported.and_then(|()| problem.execute(&choice, &job))
                };
                log.record(&case, outcome, start.elapsed(), options)?;
            }
        }
        Ok(())
    }
}

/// The options in force, as they would be typed. `--mb` is left out, since the descriptor shows it.
fn arguments(driver: &Driver, options: &Options, environment: &Choice, choice: &Choice) -> String {
    let mode = (!matches!(options.mode, Mode::Check | Mode::List)).then(|| format!("--mode={}", options.mode.letter()));
    let settings = environment.arguments(options.canonical).chain(choice.arguments(options.canonical));
    let settings = settings.filter(|argument| !argument.starts_with("--mb="));
    let forced = (!options.choices.is_empty()).then(|| format!("--choose={}", options.choices).replace(' ', ","));
    mode.into_iter().chain(forced).chain([format!("--{}", driver.name)]).chain(settings).collect::<Vec<_>>().join(" ")
}

fn no_driver() -> String {
    let names: Vec<_> = DRIVERS.iter().map(|driver| format!("--{}", driver.name)).collect();
    format!("expected a driver ({}) first; see `kernelsmith --help`", names.join(" or "))
}

/// Reports what ended the program at `token`.
pub fn complain(token: &Token, stop: Stop) -> ExitCode {
    let fault = match stop {
        Stop::Malformed(fault) => fault,
        Stop::Skipped(reason) | Stop::Invalid(reason) | Stop::Failed(reason) => Fault::new(&token.text, reason),
    };
    eprintln!("error: {}", token.point_at(&fault));
    ExitCode::from(fault.exit_status)
}
