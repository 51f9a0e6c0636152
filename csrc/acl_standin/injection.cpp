// ACL_STANDIN_FAIL is a list of FUNCTION[#CALL][@DEVICE]=OUTCOME, with commas between them. The
// outcome is an error code, `hang` or `crash`. CALL counts from 1, and DEVICE is a physical id.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "acl_standin/runtime.h"

namespace kp::acl {
namespace {

struct Rule {
  std::string function, outcome;
  int call = -1, device = -1;  // any, if negative
};

int whole_number(const std::string& text) {
  const bool digits = !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
  return digits && text.size() < 10 ? std::stoi(text) : -1;
}

Rule parse(const std::string& text) {
  const auto check = [&](bool holds) {
    require(holds, ACL_ERROR_INVALID_PARAM,
            "ACL_STANDIN_FAIL holds '" + text +
                "', expected FUNCTION[#CALL][@DEVICE]=CODE, =hang or =crash");
  };
  const size_t equals = text.find('=');
  check(equals != std::string::npos && text.rfind("acl", 0) == 0);
  Rule rule{text.substr(0, equals), text.substr(equals + 1)};
  check(rule.outcome == "hang" || rule.outcome == "crash" || whole_number(rule.outcome) > 0);
  for (const auto& [mark, number] : {std::pair('@', &rule.device), std::pair('#', &rule.call)}) {
    if (const size_t place = rule.function.find(mark); place != std::string::npos) {
      check((*number = whole_number(rule.function.substr(place + 1))) >= 0);
      rule.function.resize(place);
    }
  }
  return rule;
}

}  // namespace

void inject(const std::string& function) {
  const char* const rules = std::getenv("ACL_STANDIN_FAIL");
  if (!rules) return;
  static std::map<std::string, int> calls;
  const int call = ++calls[function];

  std::istringstream list(rules);
  for (std::string text; std::getline(list, text, ',');) {
    const Rule rule = parse(text);
    if (rule.function != function || (rule.call >= 0 && rule.call != call)) continue;
    if (rule.device >= 0 && rule.device != thread_device) continue;
    if (rule.outcome == "crash") std::abort();
    while (rule.outcome == "hang") pause();
    throw Failure{whole_number(rule.outcome), "injected by ACL_STANDIN_FAIL"};
  }
}

}  // namespace kp::acl
