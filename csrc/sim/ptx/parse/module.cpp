#include "sim/ptx/parse/module.h"

#include <charconv>

#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {
namespace {

void parse_header(Lexer& lexer, Module& module) {
  lexer.expect(".version");
  lexer.literal();
  lexer.expect(".target");
  do {
    const std::string_view word = lexer.name();
    if (word.substr(0, 3) == "sm_") std::from_chars(word.begin() + 3, word.end(), module.target);
  } while (lexer.accept(","));
  const uint32_t line = lexer.peek().line;
  lexer.expect(".address_size");
  if (lexer.count() != 64) unsupported(line, "any address size but 64");
}

std::vector<Variable> parse_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(") || lexer.accept(")")) return parameters;
  do parameters.push_back(parse_parameter(lexer));
  while (lexer.accept(","));
  lexer.expect(")");
  return parameters;
}

Dim3 parse_dimensions(Lexer& lexer) {
  Dim3 size{lexer.count()};
  if (lexer.accept(",")) size.y = lexer.count();
  if (lexer.accept(",")) size.z = lexer.count();
  return size;
}

Function parse_function(Lexer& lexer) {
  Function function;
  function.is_kernel = lexer.take().text == ".entry";
  if (!function.is_kernel) function.results = parse_parameters(lexer);
  function.name = lexer.name();
  function.parameters = parse_parameters(lexer);
  while (lexer.peek().kind == Token::Directive) {
    const Token directive = lexer.take();
    if (directive.text == ".maxntid") {
      function.max_threads = std::min(function.max_threads, parse_dimensions(lexer).volume());
    } else if (directive.text == ".reqntid") {
      function.required_block = parse_dimensions(lexer);
    } else if (directive.text == ".minnctapersm" || directive.text == ".maxnreg") {
      lexer.count();  // advice to the register allocator
    } else if (directive.text == ".pragma") {
      lexer.skip_past(";");
    } else if (directive.text != ".noreturn") {
      unsupported(directive.line, text({"the directive `", directive.text, "`"}));
    }
  }
  function.line = lexer.peek().line;
  if (!lexer.accept(";")) function.body = lexer.braced();
  return function;
}

void add_function(Module& module, Function function) {
  const auto [entry, is_new] =
      module.function_index.emplace(function.name, module.functions.size());
  if (is_new) return module.functions.push_back(std::move(function));
  if (function.body.empty()) return;
  if (!module.functions[entry->second].body.empty()) {
    malformed(function.line, text({"`", function.name, "` is defined twice"}));
  }
  module.functions[entry->second] = std::move(function);
}

void parse_file(Lexer& lexer, Module& module) {
  const uint32_t index = lexer.count();
  if (lexer.peek().kind != Token::String) lexer.fail("a file name");
  std::string& path = module.files[index];
  while (lexer.peek().kind == Token::String) {
    const std::string_view quoted = lexer.take().text;
    path += text({path.empty() ? "" : "/", quoted.substr(1, quoted.size() - 2)});
  }
  while (lexer.accept(",")) lexer.literal();  // its time stamp and size
}

}  // namespace

Module::Module(std::string_view ptx) : source(ptx) {
  Lexer lexer(source);
  parse_header(lexer, *this);
  while (lexer.peek().kind != Token::End) {
    const bool external = lexer.accept(".extern");
    if (!external && !lexer.accept(".visible") && !lexer.accept(".weak")) lexer.accept(".common");

    const std::optional<Space> space = peek_space(lexer);
    if (lexer.peek().text == ".entry" || lexer.peek().text == ".func") {
      add_function(*this, parse_function(lexer));
    } else if (space == Space::Global || space == Space::Const || space == Space::Shared) {
      for (Variable& variable : parse_variables(lexer)) {
        variable.external = external;
        variables.insert_or_assign(variable.name, std::move(variable));
      }
    } else if (lexer.accept(".file")) {
      parse_file(lexer, *this);
    } else if (lexer.accept(".section")) {
      lexer.take();
      lexer.braced();  // debugging information
    } else if (lexer.accept(".pragma")) {
      lexer.skip_past(";");
    } else if (lexer.peek().text == ".alias") {
      unsupported(lexer.peek().line, "the directive `.alias`");
    } else {
      lexer.fail("a function or a variable");
    }
  }
}

}  // namespace kernelproof::sim::ptx
