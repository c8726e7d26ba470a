fn main() -> std::process::ExitCode {
    lockstep::run()
}
