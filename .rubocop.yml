AllCops:
  # The agent's script runs on the Ruby of td-agent 2.
  TargetRubyVersion: 2.1
  NewCops: enable
  SuggestExtensions: false
  Exclude:
    - packaging/tailfwd.spec # RPM's, not RubyGems'
    - target/**/*

Layout/LineLength:
  Max: 120

Style/StringLiterals:
  EnforcedStyle: double_quotes

Style/Documentation:
  Enabled: true

Metrics/AbcSize:
  Max: 30

Metrics/ClassLength:
  Max: 150

Metrics/ModuleLength:
  Max: 150

Metrics/MethodLength:
  Max: 25

Metrics/CyclomaticComplexity:
  Max: 10

Metrics/PerceivedComplexity:
  Max: 10

# Whatever the target version, these ask for syntax, methods or behaviour that Ruby 2.1 lacks.
Layout/HeredocIndentation: # <<~
  Enabled: false

Lint/IncompatibleIoSelectWithFiberScheduler: # IO#wait_readable without io/wait
  Enabled: false

Lint/RedundantRequireStatement: # Queue without thread
  Enabled: false

Style/CollectionCompact: # Hash#compact
  Enabled: false

Style/SelectByRegexp: # Enumerable#grep_v
  Enabled: false
