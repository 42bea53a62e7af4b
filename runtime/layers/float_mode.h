// Isolates the engine from the host application's floating-point environment.
#pragma once

#include <cfenv>

namespace octavo::engine {

// Selects round-to-nearest with denormals enabled and exceptions masked. The destructor restores the host environment.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&host_environment_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&host_environment_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  std::fenv_t host_environment_{};
};

}  // namespace octavo::engine
